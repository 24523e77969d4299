"""Measuring the steering lock, and giving it afterwards."""

import math

import numpy as np
import pytest

from simlog.logger.bridges.assetto.shared_memory import SharedMemory
from simlog.logger.bridges.assetto.steering_lock import LockFit
from simlog.logger.runs.catalog import open_run
from support.game import turn_left
from support.game_stepping import SteppedReader, assert_turns_left, drive


@pytest.mark.parametrize(("competizione", "why"), [(False, "UDP did not"), (True, "Competizione")])
def test_a_missing_lock_is_explained_and_can_be_given_later(
    make_game, logs, pages, tmp_path, cli, competizione, why
):
    game = make_game(driver=turn_left, competizione=competizione)
    shm = SteppedReader(logs, "shm", lambda feed: SharedMemory(feed, pages, None))
    drive(game, shm, 400)
    (run,) = shm.runs()
    assert why in run.manifest.notes[0]
    entry = f'from = "physics:steerAngle", unit = "deg", sign = -1, scale = {game.lock_deg}'
    (tmp_path / "lock.toml").write_text(f"[channels]\nsteering_wheel_angle = {{ {entry} }}")
    cli("map", run.id, tmp_path / "lock.toml")
    assert_turns_left(open_run(run.folder), game)


@pytest.mark.parametrize("lock", [240, 320, 450])
def test_the_lock_is_found_although_the_sources_lag(lock):
    fit, unrelated = LockFit(), LockFit()
    seconds = np.arange(0, 20, 0.02)
    for now in seconds:
        fit.add(0.3 * math.sin(now), lock * 0.3 * math.sin(now - 0.015))
        unrelated.add(0.3 * math.sin(now), lock * 0.3 * math.sin(3 * now))
        if 5 < now < 5.5:
            fit.add(0.9, -5 * lock)
    assert fit.lock_deg == pytest.approx(lock, abs=1)
    assert unrelated.lock_deg is None
