import io
import json
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import simlog
import simlog.gym
from support.gyms import COUNTER, Counter


def play(env, lengths):
    """Each action is ten times the count that it answers."""
    with env:
        for length in lengths:
            observation, _ = env.reset(seed=length)
            for _ in range(length):
                observation, *_ = env.step([10 * observation["count"][0], 0])
    return env.run


def pixels(run, stream):
    return [np.asarray(Image.open(io.BytesIO(image))) for image in run.stream(stream)["image"]]


def test_a_row_holds_an_observation_the_action_that_answered_it_and_its_reward(logs):
    run = play(simlog.gym.GymRecorder(Counter("rgb_array"), logs, {"who": "me"}), [3])
    steps = run.stream("steps")
    assert steps["t_sim_ns"].to_list() == [0, 20_000_000, 40_000_000, 60_000_000]
    assert steps["observation.count"].to_list() == [[0], [1], [2], [3]]
    assert steps["observation.pair.0"].to_list() == [0, 1, 0, 1]
    assert steps["observation.pair.1"][2].to_list() == [2] * 6
    assert run.manifest.streams["steps"].details == {"observation.pair.1.shape": [2, 3]}
    assert steps["action"].to_list() == [[0, 0], [10, 0], [20, 0], None]
    assert steps["reward"].to_list() == [0, 10, 20, None]
    assert steps["terminated"].to_list() == [False, False, True, None]
    assert [frame.mean() for frame in pixels(run, "frames.observation.camera")] == [0, 1, 2, 3]
    assert [frame.mean() for frame in pixels(run, "frames.render")] == [100, 101, 102, 103]
    assert run.manifest.mapping.channels["frame"].source == "frames.observation.camera:image"
    assert run.manifest.details["episodes"] == [
        {"seed": 3, "steps": 3, "return": 30, "ended": True}
    ]
    assert (run.status, run.tags["who"], run.tags["env"]) == ("complete", "me", "Counter")


def test_numeric_info_is_kept_whenever_it_first_appears(logs):
    run = play(simlog.gym.GymRecorder(Counter(), logs), [2])
    assert run.stream("info").columns == ["t_sim_ns", "sim_episode", "near.level"]
    assert run.stream("info")["near.level"].to_list() == [0, 0.5, 1]  # The first was an integer.
    assert run.stream("info-2").rows() == [(40_000_000, 0, 1)]


@settings(max_examples=10)
@given(st.lists(st.integers(0, 20), min_size=1, max_size=6))
def test_every_reset_begins_an_episode_however_short(tmp_path_factory, lengths):
    logs = tmp_path_factory.mktemp("logs")
    run = play(simlog.gym.GymRecorder(Counter(), logs, environments=COUNTER), lengths)
    assert run.episodes() == {i: (0, steps * 20_000_000) for i, steps in enumerate(lengths)}


def test_a_dataset_pairs_each_frame_with_the_controls_that_answered_it(logs, tmp_path):
    with simlog.gym.GymRecorder(Counter(), logs, environments=COUNTER) as env:
        for _ in range(2):
            env.reset(seed=40)
            for count in range(40):
                env.step([7, 0], label=[count / 10, -0.25])
    assert env.run.stream("steps")["action"][0].to_list() == [7, 0]
    recipe = {"rate": 50, "channels": ["frame", "steering_input", "brake"], "split": {"train": 1}}
    rows = simlog.build_dataset(recipe, out=tmp_path / "set", logs=logs).read("train")
    counts = np.array([np.mean(Image.open(io.BytesIO(frame))) for frame in rows["frame"]])
    assert len(counts) > 60 and set(rows["episode"]) == {0, 1}
    assert rows["steering_input"].to_numpy() == pytest.approx(-counts / 100, abs=1e-3)
    assert rows["brake"].to_numpy() == pytest.approx(0.25)
    assert "non-finite" not in [finding.code for finding in simlog.check_runs(logs=logs)]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([3, 4]),
        spaces.MultiBinary(3),
        spaces.Box(-1, 1, (), np.float16),
        spaces.Box(0, 255, (5, 5, 3), np.uint8),
        spaces.Text(5),
        spaces.Sequence(spaces.Discrete(3)),
        spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
    ],
    ids=str,
)
def test_any_space_is_stored_whole(logs, space):
    class Echo(gymnasium.Env):
        action_space = observation_space = space

        def reset(self, **_):
            return value, {}

        def step(self, action):
            return action, 0, False, False, {}

    space.seed(1)
    value = space.sample()
    with simlog.gym.GymRecorder(Echo(), logs) as env:
        env.reset()
        env.step(value)
    for column in ("observation", "action"):
        stored = env.run.stream("steps")[column].to_list()[0]
        if isinstance(value, tuple):
            assert json.loads(stored) == [np.asarray(part).tolist() for part in value]
        else:
            assert np.ravel(stored).tolist() == np.ravel(value).tolist()
    assert "a step counts as a second" in env.run.manifest.notes[0]


def test_info_that_keeps_changing_stops_no_recording(logs):
    class Restless(Counter):
        def step(self, action):
            *result, _ = super().step(action)
            count = int(self.count[0])
            return *result, {f"key{count}": 1, "odd": [1] if count > 1 else 1, "bad": [[1], []]}

    run = play(simlog.gym.GymRecorder(Restless(), logs), [70])
    assert len(run.manifest.streams) == 64 and len(run.stream("steps")) == 71
    assert (run.stream("info-2")["odd"][0], run.stream("info-3")["odd"][0].to_list()) == (1, [1])
    assert "after 64 streams" in " ".join(run.manifest.notes)


def test_actions_that_a_wrapper_rescales_give_no_controls(logs):
    rescaled = gymnasium.wrappers.RescaleAction(Counter(), np.float32(-1), np.float32(1))
    with simlog.gym.GymRecorder(rescaled, logs, environments=COUNTER) as env:
        env.reset(seed=1)
        env.step(np.zeros(2, np.float32))
    assert set(env.run.manifest.mapping.channels) == {"speed", "frame"}
    assert "A wrapper changes the actions" in env.run.manifest.notes[0]


def test_a_picture_that_a_wrapper_changes_is_another_view(logs):
    gray = gymnasium.wrappers.GrayscaleObservation(gymnasium.make("CarRacing-v3"), keep_dim=True)
    with simlog.gym.GymRecorder(gray, logs) as env:
        observation, _ = env.reset(seed=0)
    assert env.run.tags["view"] == "car-racing-wrapped"
    assert np.array_equal(pixels(env.run, "frames.observation")[0], observation[..., 0])


def test_an_error_in_the_loop_leaves_a_truncated_run_and_an_unused_wrapper_none(logs):
    simlog.gym.GymRecorder(Counter(), logs).close()
    assert not logs.exists()
    with pytest.raises(KeyError), simlog.gym.GymRecorder(Counter(), logs) as env:
        env.reset(seed=5)
        env.step([1, 0])
        raise KeyError
    assert (env.run.status, len(env.run.stream("steps"))) == ("truncated", 2)
    with pytest.raises(simlog.SimlogError, match="closed"):
        env.step([1, 0])


def test_each_environment_of_a_vector_gets_its_run(logs):
    def make():
        return simlog.gym.GymRecorder(gymnasium.make("CartPole-v1"), logs)

    vector = gymnasium.vector.SyncVectorEnv([make, make])
    with pytest.raises(simlog.SimlogError, match="each environment of a vector"):
        simlog.gym.GymRecorder(vector, logs)
    vector.reset(seed=0)
    for _ in range(40):
        vector.step(np.array([0, 1]))
    vector.close()
    runs = simlog.open_runs(logs=logs)
    assert len(runs) == 2
    for run in runs:
        assert len(run.stream("steps")) == 41
        assert len(run.episodes()) >= 4


def test_a_killed_recording_keeps_its_steps(logs):
    program = f"""
import time, simlog.gym
from support.gyms import Counter
env = simlog.gym.GymRecorder(Counter(), {str(logs)!r})
for _ in range(2):
    env.reset(seed=25)
    for _ in range(25):
        env.step([1, 0])
print(flush=True)
time.sleep(600)
"""
    tests = Path(__file__).parents[1]
    with subprocess.Popen([sys.executable, "-c", program], cwd=tests, stdout=subprocess.PIPE) as p:
        try:
            p.stdout.readline()
            deadline = time.monotonic() + 60
            while sum(len(run.stream("steps")) for run in _begun(logs)) < 51:
                assert time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            p.kill()
    run = simlog.open_run("last", logs)
    assert run.status == "recovered" and list(run.episodes()) == [0, 1]
    assert run.stream("steps")["reward"].sum() == 50


def _begun(logs):
    runs = [simlog.Run(path.parent) for path in logs.glob("[!.]*/run.json")]
    return [run for run in runs if "info-2" in run.manifest.streams]
