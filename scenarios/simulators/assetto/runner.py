"""Assetto Corsa as a sweep's simulator."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from simlog.logger.bridges.assetto.frames import QUALITY, STREAM, Frames
from simlog.logger.bridges.assetto.install import GameFolders, find_game
from simlog.logger.bridges.assetto.pages import MAX_NAME_LENGTH, TOO_LONG, running_games
from simlog.logger.bridges.assetto.recorder import AcRecorder
from simlog.logger.bridges.assetto.steering_lock import LockFit
from simlog.logger.bridges.assetto.storing import SOURCE
from simlog.logger.bridges.assetto.udp import PORT
from simlog.logger.bridges.assetto.win32 import unattended_mode
from simlog.logger.fs.atomic import disk_errors
from simlog.logger.runs.inputs import Input
from simlog.logger.runs.staged import StagedRun
from simlog.scenarios.simulators import Parameters, Simulator, SimulatorLostError, copy_run
from simlog.scenarios.simulators.assetto.backup import borrowed
from simlog.scenarios.simulators.assetto.race import Race, changed_files, configure, too_many_cars
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.older_game_runs import with_level_renamed
from simlog.schemas.userfiles import load

if TYPE_CHECKING:
    from simlog.scenarios.simulators.assetto.game import GameProcess

_PROGRESS_S = 60.0
_MAX_FAILED_STARTS = 3
"""A cell fails after this many starts in a row that each drove less than `_PROGRESS_S`."""
_MAX_TIMEOUT_S = 1e8
_STUCK_S = 30.0
_RAISE_WINDOW_S = 2.0
_GRIP_TOLERANCE_PERCENT = 1.5
_HIDDEN_CAUSES = ("covered", "minimised", "off screen", "gone", "black")


class AssettoCorsa(Simulator):
    """Starts the game for each cell, and records while its AI drives.

    `start_s` limits loading, and `hang_s` how long the game may hang before it is restarted.
    `drive_button` is the position of Drive in a window of 1280x720.
    """

    name = SOURCE
    version = "1"
    parallel = False
    parameters = (*Race.model_fields, "ai_level")

    def __init__(
        self,
        game_dir: str | Path | None = None,
        documents: str | Path | None = None,
        frames: bool = True,
        frame_rate: float = 10,
        frame_size: str = "320x180",
        quality: int = QUALITY,
        through_overlays: bool = False,
        port: int = PORT,
        start_s: float = 180.0,
        hang_s: float = 20.0,
        drive_button: str = "50x170",
    ) -> None:
        for seconds in (start_s, hang_s):
            if isinstance(seconds, str) or not 0 < seconds < _MAX_TIMEOUT_S:
                raise UsageError(f"a time-out is {seconds}.", "Give seconds above zero.")
        if not (button := re.fullmatch(r"(\d{1,4})[xX](\d{1,4})", str(drive_button))):
            raise UsageError(f"drive_button is {drive_button}.", "Write it like 50x170.")
        if not isinstance(frames, int) or not isinstance(port, int):
            raise UsageError("frames is true or false, and port a number.", "Correct the option.")
        self._given_folders = game_dir, documents
        capture = Frames(frame_rate, frame_size, quality, bool(through_overlays))
        self._frames = capture if frames else None
        self._port, self._start_s, self._hang_s = port, start_s, hang_s
        self._button = int(button[1]), int(button[2])
        self._lock_fits: dict[str, LockFit] = {}
        self._watch_game: Callable[[int], None] = lambda _: None

    @cached_property
    def _folders(self) -> GameFolders | None:
        """None on a machine without the game, where a sweep's status can still be read."""
        try:
            return find_game(*self._given_folders)
        except SimlogError:
            if any(self._given_folders):
                raise
            return None

    def validate(self, cell: Parameters) -> None:
        super().validate(cell)
        self._race(cell)

    def fingerprint(self, cell: Parameters) -> str:
        frames = self._frames
        shape = (float(frames.rate_hz), frames.pixels, frames.quality) if frames else None
        return xxhash.xxh3_128_hexdigest(f"{self.version} {shape}".encode())

    def inputs(self, cell: Parameters) -> dict[str, Input]:
        return self._race(cell).inputs(self._folders) if self._folders else {}

    @contextmanager
    def session(self) -> Iterator[None]:
        if sys.platform != "win32":
            raise SimlogError(
                "unattended races need Windows.",
                "Under Proton, start the race yourself and run: simlog record ac",
            )
        folders = self._folders or find_game(*self._given_folders)
        if running_games():
            raise SimlogError("the game is running.", "Close it. The sweep starts it by itself.")
        with unattended_mode(), borrowed(folders, changed_files(folders)) as self._watch_game:
            yield

    def drive(self, cell: Parameters, run: StagedRun) -> None:
        race = self._race(cell)
        recorder = AcRecorder(
            logs=run.scratch / "game",
            port=self._port,
            frames=self._frames or False,
            layout="ac",
            tags={"driver": "ai"} | ({"view": "bonnet"} if self._frames else {}),
            lock_fits=self._lock_fits,
        )
        recorder.feed.held = True
        with recorder:
            graphics, restarts = self._race_until_done(race, recorder)
        (recorded,) = recorder.runs
        frames = recorded.manifest.streams.get(STREAM)
        if frames and not frames.rows:
            raise SimulatorLostError(
                " ".join(["no frame could be captured.", *recorder.status().notes]),
                "Fix that and repeat the command, or add --option frames=false",
            )
        copy_run(recorded, run)
        run.manifest.notes += [f"The game was started again: {why}" for why in restarts]
        grip = 100 * graphics["surfaceGrip"]
        causes = frames.losses.causes if frames and frames.losses else {}
        if frames and graphics["idealLineOn"]:
            run.manifest.reject("the ideal line is in the picture")
        elif frames and sum(causes.get(cause, 0) for cause in _HIDDEN_CAUSES) > frames.rows:
            run.manifest.reject("the game was out of view most of the time")
        elif abs(grip - race.grip) > _GRIP_TOLERANCE_PERCENT:
            run.manifest.reject(f"grip is {grip:.0f}, not {race.grip:g}")

    def _race(self, cell: Parameters) -> Race:
        if {"ai_level", "opponent_level"} <= cell.keys():
            raise SimlogError("ai_level is another name of opponent_level.", "Give only one.")
        race = load(Race, with_level_renamed(cell))
        return race.installed(self._folders) if self._folders else race

    def _race_until_done(
        self, race: Race, recorder: AcRecorder
    ) -> tuple[dict[str, Any], list[str]]:
        """The last graphics page, and why each restart was needed. Recorded driving is kept."""
        from simlog.scenarios.simulators.assetto.game import GameProcess, HungError

        folders = self._folders
        assert folders is not None
        restarts: list[str] = []
        failed_starts = laps = 0
        while True:
            before = _driven_s(recorder)
            with disk_errors(folders.cfg):
                configure(folders, race)
            game = GameProcess(folders, self._start_s, self._hang_s)
            try:
                self._watch_game(game.pid)
                _check_loaded(race, game.load())
                game.hand_over(self._button)
                recorder.feed.held = False
                self._supervise(game, race, recorder, laps)
                return game.graphics, restarts
            except HungError as error:
                restarts.append(error.problem)
                if not recorder.feed.held:
                    laps += game.graphics["completedLaps"]
                progressed = _driven_s(recorder) - before > _PROGRESS_S
                failed_starts = 0 if progressed else failed_starts + 1
                if failed_starts == _MAX_FAILED_STARTS:
                    raise SimlogError(
                        f"{_MAX_FAILED_STARTS} times, {error.problem}", error.remedy
                    ) from None
            finally:
                recorder.feed.held = True
                game.quit()

    def _supervise(self, game: "GameProcess", race: Race, recorder: AcRecorder, laps: int) -> None:
        from simlog.scenarios.simulators.assetto.game import MOVING_KPH, HungError

        moved_at = raised_at = time.monotonic()
        while _driven_s(recorder) < race.seconds and not recorder.failed:
            game.poll()
            now = time.monotonic()
            if race.laps and laps + game.graphics["completedLaps"] >= race.laps:
                return
            if not game.physics["isAIControlled"]:
                raise HungError("the AI let go of the car.", "Leave the keyboard alone.")
            if game.physics["speedKmh"] > MOVING_KPH:
                moved_at = now
            elif now - moved_at > _STUCK_S:
                raise HungError(f"the car was stuck for {_STUCK_S:g} s.", "Try fewer opponents.")
            if self._frames and now - raised_at > _RAISE_WINDOW_S:
                raised_at = now
                with suppress(SimlogError):
                    game.window.keep_on_top()


def _driven_s(recorder: AcRecorder) -> float:
    latest = recorder.feed.latest
    return latest.buffer.driven_ns / 1e9 if latest else 0.0


def _check_loaded(race: Race, static: dict[str, Any]) -> None:
    names = race.car, race.track
    requested = [TOO_LONG if len(name) > MAX_NAME_LENGTH else name.casefold() for name in names]
    if [static[name].casefold() for name in ("carModel", "track")] != requested:
        raise SimulatorLostError(
            f"the game loaded {static['carModel']} at {static['track']}, "
            f"not {race.car} at {race.track}.",
            "It reads other settings. Give the folder that holds its cfg as --documents DIR",
        )
    if static["numCars"] <= race.opponents:
        raise too_many_cars(race.track, static["numCars"])
