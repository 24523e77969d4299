import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import simlog
import simlog.gym
from support.gyms import Steady

ID = "simlog/CameraLaps-v0"


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")  # Pedals are from 0 to 1.
@pytest.mark.filterwarnings("error::UserWarning")
def test_it_passes_gymnasiums_check():
    check_env(gymnasium.make(ID, render_mode="rgb_array").unwrapped)


def test_leaving_the_road_ends_the_episode_there_and_the_rewards_are_the_progress(logs):
    with simlog.gym.GymRecorder(gymnasium.make(ID, track=1, rivals=0), logs) as env:
        _, start = env.reset(seed=0)
        ended = False
        while not ended:
            observation, _, ended, _, info = env.step([0.1, 0.5, 0])
    assert info["cause"] == "off-track" and observation["speed"] > 3
    assert env.episodes[0]["return"] == pytest.approx(info["progress"] - start["progress"])
    last = env.run.channels(rate=10).drop_nulls().row(-1, named=True)
    assert last["yaw_rate"] > 0 and last["speed"] == pytest.approx(last["vx"], rel=0.05)
    assert last["steering_wheel_angle"] == pytest.approx(0.1 * simlog.load_car("race").full_lock)


def test_a_policy_drives_it_as_it_drives_the_world_itself(logs):
    world = {"track": 1, "seed": 2, "rivals": 0}
    policies = [
        Steady(0.2, 1, 0, view="builtin-bonnet", steering="steering_wheel_angle") for _ in "ab"
    ]
    simlog.drive(policies[0], duration_s=2, logs=None, rate_hz=10, **world)
    simlog.drive(policies[1], "gym", env=ID, make=world, duration_s=2, logs=None)
    speeds = [[speed for _, speed in policy.seen[0]] for policy in policies]
    assert speeds[1] == pytest.approx(speeds[0], abs=1e-3) and speeds[0][-1] > 5
    frames = [policy.seen[0][-1][0].astype(float) for policy in policies]
    assert np.abs(frames[0] - frames[1]).mean() < 4  # One has been a JPEG.
