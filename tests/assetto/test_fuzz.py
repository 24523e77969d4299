"""Damaged pages, packets, rings, settings and centre lines give a valid result or a clear error."""

import socket
import struct
from contextlib import closing
from unittest.mock import patch

import numpy as np
import pytest

import simlog
from simlog.logger.bridges.assetto import simlog_telemetry as app
from simlog.logger.bridges.assetto.app_ring import AppReader
from simlog.logger.bridges.assetto.feed import GameState
from simlog.logger.bridges.assetto.ini import read_ini, write_ini
from simlog.logger.bridges.assetto.layouts import APP_CAR, APP_OPPONENT
from simlog.logger.bridges.assetto.shared_memory import SharedMemory
from simlog.logger.bridges.assetto.udp import UdpReader
from support.fuzzing import fuzz, mutate
from support.game_folder import SETTINGS
from support.game_storing import SessionRecorder

SEPARATOR = b"<next>"


def recording(via, play):
    """`play(feed, parts, folder)` feeds a reader. What it read is stored and read back."""

    def read(data, folder):
        feed = GameState()
        with patch("time.sleep"):
            play(feed, data.split(SEPARATOR), folder)
        for buffer in filter(lambda buffer: buffer.rows, feed.buffers):
            run = SessionRecorder(buffer, folder / "logs", via, lock_deg=300).close("complete")
            # A dozen steps cannot hold minutes of driving, or lose more than that would.
            assert 0 <= run.stream(next(iter(buffer.layouts)))["t_sim_ns"].max() < 300e9
            assert all((info.lost or 0) < 100_000 for info in run.manifest.streams.values())
            run.channels()
        return len(feed.buffers)

    return read


def check(read, originals, folder):
    def change_some(data, rng):
        """Mutates a few of the pages or packets, so that the others stay in their places."""
        parts = data.split(SEPARATOR)
        for index in rng.choices(range(len(parts)), k=rng.randint(1, 4)):
            parts[index] = mutate(parts[index], rng)
        return SEPARATOR.join(parts)

    assert read(originals[0], folder) == 1
    fuzz(read, originals, 60, change=change_some)


def test_pages(make_game, tmp_path):
    originals = []
    for competizione in (False, True):
        game = make_game(competizione=competizione)
        parts = [game.pages["static"][:820]]
        for _ in range(6):
            game.advance(1)
            parts += [game.graphics_page(), game.physics_page()]
        originals.append(SEPARATOR.join(parts))

    def play(feed, parts, folder):
        names = ["static", *["graphics", "physics"] * len(parts)]
        with closing(SharedMemory(feed, folder, None)) as reader:
            for name, part in zip(names, parts, strict=False):
                (folder / f"acpmf_{name}").write_bytes(part)
                reader.poll()

    check(recording("shm", play), originals, tmp_path)


def test_udp(make_game, tmp_path):
    game = make_game()
    parts = [game.handshake()]
    for _ in range(8):
        game.advance(5)
        parts.append(game.car_packet())

    def play(feed, parts, _):
        with socket.socket(type=socket.SOCK_DGRAM) as server:
            server.bind(("127.0.0.1", 0))
            with closing(UdpReader(feed, *server.getsockname())) as reader:
                reader.poll()
                client = server.recvfrom(64)[1]
                for part in parts:
                    server.sendto(part, client)
                    reader.poll()

    check(recording("udp", play), [SEPARATOR.join(parts)], tmp_path)


def test_ring(tmp_path):
    header = app.HEADER.pack(app.VERSION, 1, b"car", b"track", b"").ljust(app.COUNT_AT, b"\0")
    parts = [header + app.COUNT.pack(0)]
    for count in range(1, 7):
        cars = bytes(APP_CAR.size + 2 * APP_OPPONENT.size)
        parts += [app.SLOT.pack(10_000 * count, 2) + cars, header + struct.pack("<I", count)]

    def play(feed, parts, folder):
        with (folder / app.NAME).open("wb", 0) as ring, closing(AppReader(feed, folder)) as reader:
            ring.truncate(app.SIZE if len(parts[0]) % 2 == 0 else 10_000)
            for number, part in enumerate(parts):
                ring.seek(app.SLOTS_AT + number // 2 * app.SLOT_BYTES if number % 2 else 0)
                ring.write(part)
                reader.poll()

    check(recording("app", play), [SEPARATOR.join(parts)], tmp_path)


def test_settings():
    def read(data, folder):
        (path := folder / "video.ini").write_bytes(data)
        before = read_ini(path)
        write_ini(path, {"VIDEO": {"WIDTH": 1280}})
        assert read_ini(path) == before | {"VIDEO": before.get("VIDEO", {}) | {"WIDTH": "1280"}}

    long_lines = f"[A]\nB{' ' * 200_000}C\n{' ' * 200_000}\n"
    fuzz(read, [text.encode() for text in (*SETTINGS.values(), long_lines)], 200, cpu_s=2)


def test_settings_in_utf_16_are_refused_and_left_alone(tmp_path):
    (path := tmp_path / "python.ini").write_text("[APP]\nACTIVE=1\n", "utf-16")
    with pytest.raises(simlog.SimlogError, match=r"python\.ini: this is UTF-16"):
        write_ini(path, {"OTHER": {"ACTIVE": 1}})
    assert path.read_text("utf-16") == "[APP]\nACTIVE=1\n"


def test_centre_lines():
    turn = np.linspace(0, 2 * np.pi, 25)
    rows = [f"{90 * np.cos(at):.2f},{50 * np.sin(at):.2f}" for at in turn]
    wide = "# x_m,y_m,w_tr_right_m,w_tr_left_m\n" + "".join(f"{row},5,6\n" for row in rows)
    originals = "x,y\n" + "\n".join(rows[:12]) + "\n", wide, "x,y\n0,0\n400,0\n"

    def read(data, folder):
        (path := folder / "track.csv").write_bytes(data)
        track = simlog.load_track(path)
        assert np.isfinite([track.x, track.y, track.heading, track.curvature]).all()

    fuzz(read, [text.encode() for text in originals], 150)
