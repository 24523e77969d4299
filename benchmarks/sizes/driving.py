"""Assetto Corsa, the doctor, tracks, camera laps and `drive`.

Long recordings pass the recorder's feed, decoder, journal and sealing as fast as those take them.
Their pages are the stand-in game's, and their frames the built-in camera's, encoded beforehand.
"""

import math
import socket
import struct
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
from measuring import call, command, sizes

import simlog

HOURS = {"small": 0.02, "usual": 0.8, "large": 8}
FRAMES = {"small": 100, "usual": 10_000, "large": 100_000}
POINTS = {"small": 100, "usual": 5_000, "large": 50_000}
LAPS = {"small": 1, "usual": 2, "large": 20}
STEP_NS, STEPS_A_FRAME, KEPT_STEPS = 3_000_000, 33, 2000
FEED = "from sizes.driving import feed_recorder, Path"


@cache
def shared():
    """A folder with a model, and with pages and frames to repeat."""
    from support.game import Game

    kept = tempfile.TemporaryDirectory()
    folder = Path(kept.name)
    with closing(Game(folder)) as game, (folder / "steps").open("wb") as steps:
        game.advance(KEPT_STEPS, lambda: steps.write(game.physics_page()[:580]))
    simlog.run_sweep({"vary": {"maneuver": "camera-laps", "track": 1}}, folder / "logs", workers=0)
    simlog.build_dataset("ignition", out=folder / "set", logs=folder / "logs")
    simlog.train(folder / "set", out=folder / "model", settings={"epochs": 1})
    return folder, kept


def feed_recorder(source, logs, steps, frames=False, weave_m=0.0):
    """Laps of a ring at 30 m/s, which leave it by `weave_m` every six seconds."""
    from simlog.logger.bridges.assetto.feed import GameState, Session
    from simlog.logger.bridges.assetto.frames import STREAM
    from simlog.logger.bridges.assetto.layouts import PAGES
    from support.game_storing import SessionRecorder

    data, shown = (source / "steps").read_bytes(), (source / "acpmf_graphics").read_bytes()
    pages = [data[start : start + 580] for start in range(0, len(data), 580)]
    before, after = shown[:252], shown[264:296]
    images = simlog.open_run("last", source / "logs").stream(STREAM)["image"].to_list()
    feed = GameState()
    feed.begin(Session("ac", "car", "track", ""), dict(PAGES["ac"]), counted=True)
    (buffer,) = feed.buffers
    capture = simlog.Frames() if frames else None
    stored = SessionRecorder(buffer, logs, "shm", frames=capture, lock_deg=300)
    for step in range(steps):
        moment = feed.step("physics", pages[step % KEPT_STEPS], step * STEP_NS, STEP_NS, 0, (0, 0))
        if step % 5 == 0:
            turn, radius = step * 0.00045, 200 + weave_m * math.sin(step * math.pi / 2000) ** 8
            place = struct.pack("<3f", radius * math.sin(turn), 0, radius * math.cos(turn))
            buffer.add("graphics", moment, before + place + after)
        if frames and step % STEPS_A_FRAME == 0:
            image = images[step // STEPS_A_FRAME % len(images)]
            buffer.add(STREAM, moment, (image, "jpeg", 0, *moment[:2], 0))
        if step % 1000 == 999:
            stored.flush()
    stored.flush()
    run = stored.close("complete")
    assert run.manifest.streams["physics"].rows == steps
    return run.id


def game_commands(folder):
    from support.game import Game
    from support.game_folder import GameFolder

    installed = GameFolder(folder)
    places = "--game-dir", installed.game, "--documents", installed.documents
    pages = "--pages", folder / "pages"
    with closing(Game(folder / "pages")) as game, game.running(), socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        live, carmaker = (*pages, "--port", game.port), ("--carmaker-port", silent.getsockname()[1])
        used = command("record", "ac", *live, "--duration", 2, cwd=folder)
        yield "`record ac` / `record_ac`: in real time", "2 s", used
        used = command("doctor", *live, *places, *carmaker, cwd=folder, DISPLAY="")
        yield "`doctor` / `diagnose`", "8 links", used
    yield "`install-ac-app`", "1 file", command("install-ac-app", *places, *pages)
    yield "`restore-ac`", "nothing left", command("restore-ac", *places)


def measure(folder, size):
    if size == "small":
        yield from game_commands(folder / "game")

    source, logs, steps = shared()[0], folder / "logs", round(HOURS[size] * 3600e9 / STEP_NS)
    hours = f"{HOURS[size]:g} h"
    line = feed_recorder(source, logs, 20_000)
    code = f"print(feed_recorder(Path({str(source)!r}), Path({str(logs)!r}), {steps}, weave_m=3))"
    yield "`record ac`: fed at full speed", hours, (used := call(code, FEED))
    used = command("keep-recoveries", used.output, "--line", line, "--logs", logs)
    yield "`keep-recoveries` / `keep_recoveries`", hours, used

    with tempfile.TemporaryDirectory() as other:
        steps = FRAMES[size] * STEPS_A_FRAME
        used = call(f"feed_recorder(Path({str(source)!r}), Path({other!r}), {steps}, True)", FEED)
    yield "`record ac --frames`: fed at full speed", f"{FRAMES[size]:,} frames", used

    turn = np.linspace(0, math.tau, POINTS[size], endpoint=False)
    ring = (100 + POINTS[size] / 20) * (1 + 0.1 * np.sin(5 * turn)) * [np.cos(turn), np.sin(turn)]
    np.savetxt(folder / "ring.csv", ring.T, "%.4f", ",", header="x,y", comments="")
    used = call("simlog.load_track('ring.csv')", cwd=folder)
    yield "`load_track`: a CSV", f"{POINTS[size]:,} points", used

    laps = f"{LAPS[size]} lap{'s' * (LAPS[size] > 1)}"
    grid = f'[vary]\nmaneuver = "camera-laps"\ntrack = {list(range(1, LAPS[size] + 1))}\n'
    (folder / "laps.toml").write_text(grid)
    yield "`scenarios run`: camera laps", laps, command("scenarios", "run", "laps.toml", cwd=folder)
    words = "drive", source / "model", "--track", "sprint", "--shadow", "--laps", LAPS[size]
    yield "`drive` / `drive`: the built-in world", laps, command(*words, cwd=folder)


if __name__ == "__main__":
    sizes(measure)
