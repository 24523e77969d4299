"""A flawless copy of the game's AI, on the stand-in, which helps its AI as the game does."""

import math
from types import SimpleNamespace as Stub

import numpy as np
import pytest

import simlog
from simlog.trainers.closed_loop.game_grip import TeacherGrip
from simlog.trainers.driving.family import _teacher_grip
from support.game import Game, follow_track

STEPS_A_DECISION = 5
HALF_WIDTH_M = 4


class Racer:
    """It plans for `cornering` and `braking`, in m/s^2. Where the car is stands for the picture."""

    def __init__(self, game, cornering, braking):
        self.game, track = game, game.track
        limits = np.minimum(np.sqrt(cornering / np.maximum(abs(track.curvature), 1e-4)), 60)
        for i in [*range(len(limits))][::-1] * 2:
            limits[i - 1] = min(
                limits[i - 1], math.sqrt(limits[i] ** 2 + 2 * braking * track.spacing)
            )
        self.speeds = limits

    def act(self, speed):
        game = self.game
        ahead = (game.index + int(0.2 * speed / game.track.spacing)) % len(self.speeds)
        error = self.speeds[ahead] - speed
        steering = follow_track(game, speed)[0]
        return simlog.Controls(steering, min(max(error / 4, 0), 0.3), min(max(-error / 2, 0), 1))


def lap(folder, track, plan, grip=None):
    """The lap's time, or None if the car leaves the road. Without `grip`, the game's AI drives."""
    game = Game(folder, track=track)
    game.close()
    racer, path = Racer(game, *plan), game.track
    game.ai, game.driver = grip is None, lambda game: game.controls
    grip = grip or TeacherGrip(1)
    while not game.laps:
        state = game.state
        if (
            math.hypot(state["x"] - path.x[game.index], state["y"] - path.y[game.index])
            > HALF_WIDTH_M
        ):
            return None
        game.controls = grip.own_controls(racer.act(grip.teachers_speed(state["speed"])))
        game.step(STEPS_A_DECISION)
    return game.last_lap_ms / 1000


@pytest.mark.parametrize("track", ["imola", "magione", "spa"])
def test_a_copy_of_the_ai_leaves_the_road_unless_it_allows_for_the_ais_grip(tmp_path, track):
    plan = 12, 14
    ai_s = lap(tmp_path, track, plan)
    assert lap(tmp_path, track, plan, TeacherGrip(1)) is None
    allowed_s = lap(tmp_path, track, plan, TeacherGrip.of(object(), None))
    assert ai_s < allowed_s < ai_s * math.sqrt(1.2)


@pytest.mark.parametrize(
    ("factors", "parents", "given", "expected"),
    [
        ([1, 1], (), None, 1),
        ([1, 1.2], (), None, 1.2),
        ([1, None], (), None, 1.2),
        ([1], ({"teacher_grip": 1.2},), None, 1.2),
        ([1], ({},), None, 1.2),
        ([1.2], (), 1, 1),
    ],
)
def test_only_a_model_that_people_alone_taught_needs_no_allowance(
    factors, parents, given, expected
):
    runs = [Stub(tags={"grip_factor": factor} if factor else {}) for factor in factors]
    parent = next((Stub(manifest=Stub(details=details)) for details in parents), None)
    learnt = _teacher_grip(Stub(dataset=Stub(manifest=Stub(runs=runs)), parent=parent))
    assert TeacherGrip.of(Stub(teacher_grip=learnt), given).factor == expected


@pytest.mark.parametrize("given", [0, 0.8, 120, math.nan])
def test_an_impossible_factor_is_refused(given):
    with pytest.raises(simlog.SimlogError, match="1 for a person"):
        TeacherGrip.of(object(), given)
