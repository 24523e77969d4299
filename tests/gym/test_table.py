"""The table's signs and units: in the real environments that install, and else in stand-ins."""

import io
from types import SimpleNamespace

import gymnasium
import highway_env  # noqa: F401
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import simlog
import simlog.gym
from simlog.logger.bridges.gym.interface import Interface
from simlog.logger.bridges.gym.table import load_table
from simlog.logger.signals.series import read_signals
from support.gyms import Counter


def hold(env, steps, **controls):
    for _ in range(steps):
        env.step(env.interface.to_action(controls))


def test_car_racing_turns_left_at_its_lock_and_brakes(logs):
    with simlog.gym.GymRecorder(gymnasium.make("CarRacing-v3"), logs) as env:
        env.reset(seed=0)
        car = env.unwrapped.car
        hold(env, 20, steering_input=0.5, throttle=0.3)
        assert car.wheels[0].joint.angle == pytest.approx(car.wheels[0].joint.upperLimit / 2, 0.01)
        assert car.hull.angularVelocity > 0.1  # Box2D's angles grow to the left.
        hold(env, 10, brake=0.5)
        assert car.hull.linearVelocity.length < 0.1
        seconds, picture = env.unwrapped.t - 0.02, env.unwrapped.state
    assert env.run.episodes() == {0: (0, pytest.approx(seconds * 1e9))}
    assert env.run.stream("controls")["steering_input"][0] == pytest.approx(0.5)
    stored = Image.open(io.BytesIO(env.run.stream("frames.observation")["image"][-1]))
    assert np.array_equal(stored, picture)


def test_highway_env_turns_toward_the_lane_that_it_calls_left(logs):
    config = {"vehicles_count": 0, "initial_lane_id": 1, "policy_frequency": 5}
    with simlog.gym.GymRecorder(gymnasium.make("highway-v0", config=config), logs) as env:
        env.reset(seed=0)
        for name in ["IDLE"] * 6 + ["LANE_LEFT"] * 4:
            env.step(env.unwrapped.action_type.actions_indexes[name])
        env.reset(seed=0, options={"config": {"action": {"type": "ContinuousAction"}}})
        hold(env, 10, steering_input=0.02, brake=0.4)
    rows = env.run.channels(rate=5)
    for _, episode in rows.group_by("episode"):
        assert episode["y"][-1] > episode["y"][0] + 1 and episode["yaw"][-1] > 0
        speed = np.hypot(np.diff(episode["x"]), np.diff(episode["y"])) * 5
        assert speed == pytest.approx(episode["speed"][1:].to_numpy(), rel=0.03)
    braking = rows.filter(episode=1)
    assert np.diff(braking["speed"]) * 5 == pytest.approx(-2, abs=0.05)
    assert (braking["brake"][3], braking["throttle"][3]) == pytest.approx((0.4, 0))


@pytest.mark.parametrize(
    ("action", "controls"),
    [({}, {"steering_input": -0.5}), ({"lateral": False, "longitudinal": True}, {"throttle": 0.5})],
)
def test_an_action_of_one_number_follows_highway_envs_configuration(action, controls):
    config = {
        "action": {"type": "ContinuousAction", "longitudinal": False, "lateral": True} | action
    }
    env = gymnasium.make("racetrack-v1", config=config)
    found = Interface(env, load_table()).to_controls([0.5])
    assert {name: value for name, value in found.items() if value} == controls


def stand_in(module, size, info=None, **attributes):
    """An environment of that module, with the attributes and the `info` that its source has."""
    members = {
        "__module__": module,
        "action_space": spaces.Box(-1, 1, (size,)),
        "observation_space": spaces.Discrete(1),
        "reset": lambda self, seed=None: (0, info or {}),
        "step": lambda self, action: (0, 0, False, False, info or {}),
    }
    return type("Env", (gymnasium.Env,), members | attributes)()


METADRIVE = {"physics_world_step_size": 0.02, "decision_repeat": 5, "discrete_action": False}
GAME = {"speed": 30, "steerAngle": 90, "accStatus": 0.1, "brakeStatus": 0.2}


@pytest.mark.parametrize(
    ("env", "action", "step_s", "channels"),
    [
        (
            stand_in("metadrive.envs.base_env", 2, {"velocity": 7.0}, config=METADRIVE),
            [0.5, -0.3],
            0.1,
            {"steering_input": 0.5, "throttle": 0, "brake": 0.3, "speed": 7},
        ),
        (
            stand_in("gym_donkeycar.envs.donkey_env", 2),
            [0.5, 0.3],
            None,
            {"steering_input": -0.5, "throttle": 0.3},
        ),
        (
            stand_in(
                "AssettoCorsaEnv.ac_env", 3, ctrl_rate=25, use_relative_actions=True, state=GAME
            ),
            [0.5, 0, -1],
            0.04,
            {"steering_wheel_angle": -np.pi / 2, "throttle": 0.1, "brake": 0.2, "speed": 30},
        ),
        (
            stand_in("AssettoCorsaEnv.ac_env", 3, ctrl_rate=25, use_relative_actions=False),
            [0.5, 0, -1],
            0.04,
            {"steering_input": -0.5, "throttle": 0.5, "brake": 0},
        ),
        (
            stand_in(
                "f1tenth_gym.envs.f110_env",
                2,
                timestep=0.01,
                sim=SimpleNamespace(agents=[SimpleNamespace(state=np.array([1, 2, 0.3, 4, 0.5]))]),
            ),
            [0, 0],
            0.01,
            {"x": 1, "y": 2, "road_wheel_angle": 0.3, "speed": 4, "yaw": 0.5},
        ),
    ],
)
def test_the_other_simulators_give_their_channels(logs, env, action, step_s, channels):
    with simlog.gym.GymRecorder(env, logs) as recorder:
        recorder.reset(seed=0)
        for _ in range(12):
            recorder.step(action)
    assert recorder.interface.step_s == pytest.approx(step_s)
    series = read_signals(recorder.run.reader).series
    found = {name: series[name].values[0] for name in series.keys() - {"reward"}}
    assert found == pytest.approx(channels)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("controls.steer = { index = 0 }", "steering_input"),
        ("controls.throttle = { index = 2 }", "number 2 of an action"),
        ("controls.throttle = { index = 0, scale = 0 }", "no number other than 0"),
        ('channels.speed = "velocity"', "must begin with observation"),
        ('channels.speed = { from = "info.v", unit = "kg" }', "Correct the unit"),
        ('rate_hz = "frequency"', "frequency is no number"),
        ("rate = 5", "rate_hz"),
    ],
)
def test_a_mistake_in_a_table_is_named(tmp_path, lines, message):
    (tmp_path / "mine.toml").write_text(f'[[environments]]\nclass = "Counter"\n{lines}')
    with pytest.raises(simlog.SimlogError, match=message):
        simlog.gym.GymRecorder(Counter(), None, environments=tmp_path / "mine.toml").reset()


def test_a_users_entry_overrides_only_what_it_gives():
    own = {"class": "CarRacing", "step_s": 0.5, "controls": {"brake": {"index": 2, "scale": 2}}}
    interface = Interface(gymnasium.make("CarRacing-v3"), load_table({"environments": [own]}))
    assert interface.step_s == 0.5
    assert interface.to_controls([1, 1, 0.25]) == {
        "steering_input": -1,
        "throttle": 1,
        "brake": 0.5,
    }


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("CartPole-v1", "No entry of your table fits the class CartPoleEnv."),
        ("CartPoleEnv", "x is left out: the environment gave no info.position."),
    ],
)
def test_an_entry_that_gives_nothing_is_named(logs, name, note):
    table = {"environments": {"class": name, "rate_hz": 50, "channels": {"x": "info.position"}}}
    with simlog.gym.GymRecorder(gymnasium.make("CartPole-v1"), logs, environments=table) as env:
        env.reset(seed=0)
        env.step(0)
    assert note in env.run.manifest.notes
