"""Grids and `drive`."""

import json

import gymnasium
import numpy as np
import pytest

import simlog
import simlog.gym
from simlog.scenarios.simulators import get_simulator
from simlog.scenarios.simulators.gym.car_racing import Teacher
from support.gyms import COUNTER, Steady
from support.manual import follow


def sweep(logs, options=None, **vary):
    simulator = get_simulator("gym", **(options or {}))
    status = simlog.run_sweep({"vary": vary}, logs, simulator, workers=0)
    assert [cell.reason for cell in status.cells if cell.state != "done"] == []
    return status.driven, [simlog.open_run(cell.run, logs) for cell in status.cells]


def test_a_grid_gives_its_seeds_and_options_and_follows_its_policys_file(logs, tmp_path):
    (file := tmp_path / "mine.py").write_text("def act(observation): return [1, 0]")
    cells = {"seed": 5, "episodes": 2, "make": {"gain": [1, 3]}, "reset.start": 2}
    options = {"env": "counter-v0", "policy": f"{file}:act"}
    driven, runs = sweep(logs, options, **cells)
    assert driven == 2 and sweep(logs, options, **cells)[0] == 0
    returns = [[e["return"] for e in run.manifest.details["episodes"]] for run in runs]
    assert returns == [[3, 4], [9, 12]]
    assert [list(run.episodes()) for run in runs] == [[0, 1], [0, 1]]
    file.write_text("def act(observation): return [2, 0]")
    driven, runs = sweep(logs, options, **cells)
    assert (driven, runs[0].manifest.details["mean_return"]) == (2, 7)


def test_a_disturbed_run_keeps_the_policys_action_as_its_controls(logs, tmp_path):
    (file := tmp_path / "mine.py").write_text("def policy(observation): return [1, 0.5]")
    cell = {"env": "Counter-v0", "policy": str(file), "seed": 400, "disturbance": 1}
    (run,) = sweep(logs, {"environments": COUNTER}, **cell)[1]
    steps, controls = run.stream("steps").drop_nulls(), run.stream("controls")
    disturbed = ~np.isclose(steps["action"].to_list(), [1, 0.5])
    assert disturbed.mean(0) == pytest.approx([0.5, 0.2], abs=0.2) and disturbed.any(0).all()
    assert controls["steering_input"].to_numpy() == pytest.approx(-0.1)
    assert controls["throttle"].to_numpy() == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ({"policy": "random"}, "names no env"),
        ({"env": "CartPole-v1"}, "names no policy"),
        ({"env": "CarRacing-v9", "policy": "random"}, "CarRacing-v3"),
        ({"env": "nowhere:Thing-v0", "policy": "random"}, "Install its package"),
        ({"env": "CartPole-v1", "policy": "gone.py"}, "gone.py"),
        ({"env": "CartPole-v1", "policy": "math:pi"}, "no function or class"),
        ({"env": "CartPole-v1", "policy": "random", "mu": 0.5}, 'does not use "mu"'),
    ],
)
def test_a_grid_that_cannot_be_driven_is_refused(logs, cell, message):
    with pytest.raises(simlog.SimlogError, match=message):
        sweep(logs, **cell)
    assert not logs.exists()


def test_a_plugins_environment_reaches_the_workers(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Mine(CartPoleEnv): pass\n"
        "gymnasium.register('Mine-v0', Mine)\n"
        "def push(observation): return 0\n"
    )
    (tmp_path / "grid.toml").write_text('[vary]\nenv = "Mine-v0"\npolicy = "mine.py:push"')
    words = ["run", "grid.toml", "--sim", "gym", "--plugin", "mine.py", "--workers", 1, "--json"]
    assert json.loads(cli("scenarios", *words).stdout)["done"] == 1


def test_episode_i_of_a_drive_resets_with_the_seed_plus_i(logs):
    policy = Steady(0.2, 0, 0.5)
    options = {"env": "Counter-v0", "environments": COUNTER, "logs": logs}
    report = simlog.drive(policy, "gym", episodes=3, seed=4, **options)
    assert (report.steps, report.returns, report.mean_return) == ([4, 5, 6], [-8, -10, -12], -10)
    assert [(frame.mean(), speed * 3.6) for frame, speed in policy.seen[0]] == [
        (count, pytest.approx(count)) for count in range(4)
    ]
    run = simlog.open_run(report.run, logs)
    assert run.manifest.state.model_driven and run.manifest.details["drive"]["episodes"] == 3
    assert run.stream("steps")["action"][0].to_list() == [-2, -0.5]
    assert run.stream("predictions")["predicted.brake"].to_list() == [0.5] * 15

    report = simlog.drive(policy, "gym", episodes=3, seed=4, duration_s=0.12, **options)
    assert report.returns == [-8] and "cut short" in report.notes[-1]
    assert "Hz" not in " ".join(report.notes)
    report = simlog.drive(Steady(0, 0, 0, rate_hz=10), "gym", seed=4, **options)
    assert "expects 10 Hz, and drove at the environment's 50 Hz" in report.notes[-1]


@pytest.mark.parametrize(
    ("members", "env", "message"),
    [
        ({}, "CartPole-v1", "no picture"),
        ({}, "Counter-v0", "no such control"),
        ({"view": "builtin-bonnet"}, "CarRacing-v3", "camera view"),
        ({"reads_speed": True}, "CarRacing-v3", "reads the speed"),
        ({}, None, "--env"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused_and_leaves_no_run(logs, members, env, message):
    with pytest.raises(simlog.SimlogError, match=message):
        simlog.drive(Steady(0, 0, 0, **members), "gym", env=env, logs=logs)
    assert not list(logs.glob("*/run.json"))


def test_the_teacher_solves_car_racing(monkeypatch):
    env, returns = gymnasium.make("CarRacing-v3", disable_env_checker=True), []
    monkeypatch.setattr(env.unwrapped, "_render", lambda mode: None)  # It reads no picture.
    for seed in range(5):
        env.reset(seed=seed)
        teacher, ended, total = Teacher(env), False, 0
        while not ended:
            _, reward, finished, timed_out, _ = env.step(teacher(None))
            ended, total = finished or timed_out, total + reward
        returns.append(total)
    assert min(returns) > 910 and np.mean(returns) > 925


def test_the_preset_leaves_out_the_seeds_for_testing():
    assert max(cell["seed"] for cell in simlog.expand("car-racing")) < 100_000


def test_the_guide_can_be_followed(tmp_path):
    (tmp_path / "few.toml").write_text(
        '[vary]\nenv = "CarRacing-v3"\npolicy = "teacher"\nseed = [1, 2, 3]\ndisturbance = 1\n'
        "make.max_episode_steps = 30"
    )
    small = {
        "run car-racing": "run few.toml --workers 0",
        "--out driver": "--out driver --epochs 1",
        "--episodes 5": "--episodes 2 --make max_episode_steps=10 --json",
        "--logs poles": "--logs poles --workers 0",
    }
    printed = follow("gymnasium.md", tmp_path, swap=small)
    assert '"episodes": 2' in printed and '"mean_return"' in printed and "6 done" in printed
    assert simlog.open_model(tmp_path / "driver").manifest.inputs.channels == ["frame"]
    hills = gymnasium.make("MountainCarContinuous-v0")
    with simlog.gym.GymRecorder(hills, None, environments=tmp_path / "hills.toml") as env:
        env.reset()
        assert env.interface.to_controls([-0.5]) == {"throttle": 0, "brake": 0.5}
