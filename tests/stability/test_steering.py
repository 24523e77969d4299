"""A car's steering is compared with its parent's by gentle bends, whatever else either drove."""

import numpy as np
import polars as pl
import pytest

from simlog.trainers.stability.drives import Drives
from simlog.trainers.stability.steering import steering_factor, steering_gradients

WHEELBASE, UNDERSTEER = 2.5, 0.003


def drive(low_speed, high_speed, ratio=1.0, spins=False):
    t = np.arange(4000) / 20
    speed, ay = np.linspace(low_speed, high_speed, len(t)), 5 * np.sin(t / 2) * np.sin(t / 7)
    rate, steering = ay / speed, ratio * (WHEELBASE * ay / speed**2 + UNDERSTEER * ay) + 0.004
    if spins:
        spinning = t % 50 < 5
        rate[spinning], steering[spinning] = 1.5, -0.5
    x, names = (
        np.column_stack([ay, rate, steering, speed]),
        ["ay", "yaw_rate", "road_wheel_angle", "vx"],
    )
    return Drives(pl.DataFrame({"row": t}), x, 0 * x[:, :1], t == 0, names, ["sideslip"], 20)


@pytest.mark.parametrize("ratio", [1, 16])
def test_spins_and_other_speeds_do_not_pass_for_another_steering_ratio(ratio):
    gradients = steering_gradients(drive(5, 30, spins=True))
    assert gradients[:2] == pytest.approx([WHEELBASE, UNDERSTEER], rel=0.05)
    assert steering_factor(drive(40, 60, ratio), gradients) == pytest.approx(ratio, rel=0.05)


def test_the_single_gain_of_an_earlier_model_still_converts():
    gain = np.array([WHEELBASE + UNDERSTEER * 20**2])
    assert steering_factor(drive(20, 20, 16), gain) == pytest.approx(16, rel=0.01)
    assert steering_factor(drive(20, 20), np.zeros(1)) == 0
