import os
import signal
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog.logger.dataset.frame_cache import decode
from simlog.scenarios.racing.laps import CameraLaps
from simlog.scenarios.racing.oracle import Command
from simlog.scenarios.racing.recording import LapRecorder, capture, describe
from simlog.scenarios.racing.world import World
from simlog.schemas.errors import UsageError
from simlog.trainers.closed_loop.report import Interrupted, relative_name
from support.racing import AsphaltFollower, Steady, oval


@pytest.fixture
def track(tmp_path):
    return oval(tmp_path)


def test_policy_that_only_looks_at_the_picture_finishes_a_lap(track):
    report = simlog.drive(AsphaltFollower(), track=track, light="overcast", rivals=0, logs=None)
    assert (report.laps, report.interventions, report.run) == (1, 0, None)
    assert report.lap_time_ratio == report.lap_times_s[0] / report.reference_lap_times_s[0] > 1.5


def test_run_holds_the_policys_frames_and_predictions_and_maps_the_oracles_labels(track, logs):
    policy = Steady(0.01, 1.0, 0.0)
    report = simlog.drive(policy, track=track, logs=logs, duration_s=7, tags={"round": 2})
    assert report.events[0]["cause"] == "off-track" and report.lap_time_ratio is None
    assert policy.resets == 2
    run = simlog.open_run(report.run, logs)
    expected = {"driver": "model", "view": policy.view, "round": 2, "track": "oval.csv"}
    assert run.tags.items() >= expected.items()
    assert str(logs.parent) not in (run.folder / "run.json").read_text()
    predictions, labels = run.stream("predictions"), run.stream("oracle")
    for image, (frame, _) in zip(run.stream("frames")["image"], policy.seen, strict=True):
        assert np.array_equal(decode(image, (320, 180), False), frame)
    assert labels["speed"].to_list() == pytest.approx([speed for _, speed in policy.seen])
    assert predictions["predicted.throttle"].min() == 1 and predictions["latency_ns"].min() > 0
    assert (
        predictions["true.brake"].equals(labels["brake"])
        and run.channels(["brake"])["brake"].max() == 1
    )
    assert run.stream("state")["brake"].max() == 0


@pytest.mark.parametrize(
    ("channel", "degrees"), [("steering_input", 33.8), ("road_wheel_angle", 74.5)]
)
def test_each_steering_channel_turns_the_wheel_by_its_own_unit(track, logs, channel, degrees):
    report = simlog.drive(Steady(0.1, 0, 0, steering=channel), track=track, logs=logs, duration_s=1)
    wheel = simlog.open_run(report.run, logs).stream("state")["steering_wheel_angle"][-1]
    assert np.degrees(wheel) == pytest.approx(degrees, abs=0.1)


@pytest.mark.parametrize("shadow", [False, True])
def test_a_users_driver_tag_does_not_hide_that_a_model_drove(track, logs, shadow):
    options = {"duration_s": 1, "shadow": shadow, "tags": {"driver": "ann"}}
    run = simlog.open_run(
        simlog.drive(Steady(0, 1, 0), track=track, logs=logs, **options).run, logs
    )
    assert (run.tags["driver"], run.manifest.state.model_driven) == ("ann", not shadow)


def test_shadow_lets_the_oracle_drive_and_scores_the_model(track, logs):
    report = simlog.drive(Steady(0, 0, 1), track=track, logs=logs, shadow=True)
    assert (report.interventions, report.lap_time_ratio) == (0, 1.0)
    throttle = simlog.open_run(report.run, logs).stream("oracle")["throttle"]
    assert report.errors["throttle"] == pytest.approx(throttle.mean(), abs=1e-5)


def test_oracle_share_gives_both_a_turn(track, logs):
    report = simlog.drive(
        Steady(0, 0.2, 0), track=track, logs=logs, oracle_share=0.5, duration_s=30
    )
    assert 0.15 < simlog.open_run(report.run, logs).stream("oracle")["followed"].mean() < 0.85


def test_car_that_never_moves_is_given_up(track):
    report = simlog.drive(Steady(0, 0, 1), track=track, logs=None)
    assert report.laps == 0 and {event["cause"] for event in report.events} == {"stopped"}
    assert report.events[0]["time_s"] == 2 and "Given up" in report.notes[0]


@pytest.mark.parametrize("view", ["bonnet", None])
def test_model_of_another_view_is_refused(logs, view):
    policy = Steady(0, 0, 0)
    policy.view = view
    with pytest.raises(simlog.SimlogError, match="camera view"):
        simlog.drive(policy, logs=logs)
    assert not logs.exists()


@pytest.mark.parametrize("wrong", [{"delay_ms": 15}, {"laps": 0}, {"light": "x"}, {"sim": "beam"}])
def test_wrong_option_is_wrong_usage(wrong):
    with pytest.raises(UsageError):
        simlog.drive(Steady(0, 0, 0), logs=None, **wrong)


class Failing(Steady):
    def __init__(self, then):
        super().__init__(0, 1, 0)
        self.then = then

    def act(self, frame, speed):
        return self.then() or self.controls if len(self.seen) == 5 else super().act(frame, speed)


def test_model_that_gives_no_number_ends_the_drive_and_keeps_the_run(track, logs):
    with pytest.raises(simlog.SimlogError, match="steering nan"):
        simlog.drive(Failing(lambda: (np.nan, 1, 0)), track=track, logs=logs)
    (run,) = simlog.list_runs(logs).runs
    assert run.status == "truncated" and len(run.stream("predictions")) == 5


def test_ctrl_c_seals_the_run_and_reports(track, logs):
    with pytest.raises(Interrupted) as stopped:
        policy = Failing(lambda: os.kill(os.getpid(), signal.SIGINT))
        simlog.drive(policy, track=track, logs=logs, real_time=True)
    assert simlog.open_run(stopped.value.report.run, logs).status == "complete"


def test_the_models_path_is_stored_relative_to_the_logs(tmp_path):
    assert relative_name(tmp_path / "models/a", tmp_path / "logs") == "../models/a"
    assert relative_name(Path("/home/ada/secret/a"), Path("/var/logs")) == "a"


def test_recoveries_are_kept_and_departures_marked(logs, cli):
    from simlog.logger.runs.staged import StagedRun
    from simlog.schemas.run import RunManifest

    setup = CameraLaps(track="sprint", laps=2)
    image = capture(World(setup))
    for name, pushes in (("clean", ()), ("weaving", (2.0, 25.0))):
        world = World(setup)
        with StagedRun(logs, RunManifest(source="test")) as run:
            describe(run.manifest, setup)
            recording = LapRecorder(world, run)
            while not world.done:
                label = world.label()
                push = np.sign(-world.body["path_offset"] or 1) * 900 / max(world.speed, 20) ** 2
                held = any(0 <= world.time_s - at < 0.5 for at in pushes)
                recording.step(image, label, Command(label[0] + held * push / 2, *label[1:]))
            recording.flush()
            run.commit(name)
    assert simlog.keep_recoveries("clean", "clean", logs=logs) == []
    simlog.keep_recoveries("weaving", "clean", logs=logs)
    cli("keep-recoveries", "weaving", "--line", "clean", "--beyond", 1.0)
    marks = simlog.open_run("weaving", logs).manifest.marks
    assert len(marks) == 2, marks
    for mark, at in zip(marks, (2.0, 25.0), strict=True):
        assert at - 1 < mark.start_ns / 1e9 <= at + 0.2 and at + 0.5 <= mark.end_ns / 1e9 < at + 1.5


def test_the_oracle_drives_only_the_laps_that_are_compared(track):
    report = simlog.drive(Steady(0, 0.2, 0), track=track, laps=1000, duration_s=1, logs=None)
    assert (len(report.reference_lap_times_s), report.lap_time_ratio) == (1, None)


def test_a_policy_may_have_any_other_members(track):
    policy = Steady(0, 0.2, 0)
    policy.model = object()
    assert simlog.drive(policy, track=track, duration_s=1, logs=None).frames >= 10


@pytest.mark.parametrize("sim", ["builtin", "ac"])
@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (Steady(0, 0, 0, steering="steering_inptu"), {}, 'Did you mean "steering_input"'),
        (len, {}, "has no view, rate_hz, steering, reset, act"),
        (Steady(0, 0, 0), {"max_interventions": -1}, "max_interventions is -1"),
    ],
)
def test_a_wrong_policy_or_limit_is_refused_before_anything_is_recorded(
    logs, sim, policy, options, message
):
    with pytest.raises(UsageError, match=message):
        simlog.drive(policy, sim, logs=logs, **options)
    assert not logs.exists()
