import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlog.scenarios.racing import raster
from simlog.scenarios.racing.camera import ABOVE
from simlog.scenarios.racing.laps import LIGHTS, CameraLaps
from simlog.scenarios.racing.world import World


def picture(world, time_s=0.0, **state):
    body = world.body.copy()
    for name, value in state.items():
        body[name] = value
    return np.array(world.camera.render(body, 0.0, time_s).convert("RGB"))


@pytest.fixture(scope="module")
def world():
    """On the start line, which is in the middle of a straight that runs east."""
    return World(CameraLaps(track=46, light="overcast", rivals=0))


def white_line(frame, row, side):
    bright = np.flatnonzero(frame[row].min(axis=1) > 0.85 * frame[row].min(axis=1).max()) + 0.5
    return bright[side * (bright - 160) > 0].mean()


@pytest.mark.parametrize(
    "pose", [{}, {"y": 1.0}, {"yaw": 0.05}, {"pitch": 0.02}, {"roll": 0.02}, {"roll": -0.02}]
)
def test_edges_of_the_road_are_where_a_pinhole_camera_puts_them(world, pose):
    from simlog.schemas.mapping import rotation

    frame = picture(world, x=10.0, **pose)
    assert frame.shape == (180, 320, 3)
    turned = rotation(*(pose.get(name, 0.0) for name in ("roll", "pitch", "yaw")))
    for side in (-1, 1):
        across = np.full(400, -side * 5.89 - pose.get("y", 0))
        ahead, left, up = turned.T @ [np.linspace(30, 6, 400), across, np.full(400, -ABOVE)]
        rows, columns = (
            raster.HORIZON - raster.FOCAL * up / ahead,
            160 - raster.FOCAL * left / ahead,
        )
        assert white_line(frame, 96, side) == pytest.approx(np.interp(96.5, rows, columns), abs=2.5)


def test_nothing_but_the_pose_reaches_the_picture(world):
    pose = {"x", "y", "z", "roll", "pitch", "yaw"}
    others = dict.fromkeys(set(world.body.dtype.names) - pose, 0.7)
    assert np.array_equal(picture(world), picture(world, **others))


def test_picture_does_not_show_the_racing_line(world):
    from dataclasses import replace

    other = World(world.setup)
    other.circuit = replace(other.circuit, line=None)
    assert np.array_equal(picture(world), picture(other))


def test_light_differs_between_runs_and_changes_within_one(world):
    skies = [
        picture(World(CameraLaps(track=46, light=light)))[:40].mean((0, 1)) for light in LIGHTS
    ]
    assert min(np.abs(a - b).max() for i, a in enumerate(skies) for b in skies[:i]) > 8
    assert np.ptp([picture(world, time_s).mean() for time_s in (0, 8, 16, 24)]) > 8


def test_opponents_are_seen_and_never_drive_through_the_camera():
    busy, empty = (World(CameraLaps(track="sprint", rivals=count)) for count in (12, 0))
    shares = []
    while not busy.done:
        shares.append((np.array(busy.frame()) != np.array(empty.frame())).any(axis=2).mean())
        for world in (busy, empty):
            world.step(world.label())
    assert 0.01 < max(shares) < 0.3 and np.mean(np.array(shares) > 0) > 0.5


@given(
    st.floats(-1e4, 1e4) | st.floats(-50, 50),
    st.floats(-50, 50),
    st.floats(-100, 100),
    st.floats(-1.5, 1.5),
    st.floats(-1, 1),
)
def test_any_pose_gives_a_picture(world, x, y, yaw, roll, pitch):
    before = picture(world)
    assert picture(world, x=x, y=y, yaw=yaw, roll=roll, pitch=pitch).any()
    assert np.array_equal(picture(world), before)


def test_a_full_turn_of_the_heading_changes_nothing(world):
    assert np.abs(picture(world, yaw=-math.tau).astype(int) - picture(world)).mean() < 0.5
