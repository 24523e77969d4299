"""The closed loop in a Gymnasium environment."""

# ruff: noqa: E402  (Gymnasium is imported only after the check that it is installed.)

import math
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from simlog.schemas.errors import SimlogError, UsageError, require_extra

require_extra("gymnasium", "gym")

import gymnasium

from simlog.logger.bridges.gym.recorder import GymRecorder
from simlog.logger.bridges.gym.table import TableLike, load_table
from simlog.logger.bridges.stopping import stop_requests
from simlog.scenarios.simulators.gym.making import find_environment, make_environment, nested
from simlog.schemas.progress import Progress, quiet
from simlog.schemas.tags import clean_tags
from simlog.trainers.closed_loop.report import PREDICTIONS, GymReport, Interrupted
from simlog.trainers.closed_loop.runner import PolicyLike, PolicyRunner, check_limits


def drive_gym(
    driver: PolicyLike,
    *,
    env: str | gymnasium.Env[Any, Any] | None = None,
    episodes: int = 1,
    seed: int = 0,
    make: Mapping[str, Any] | None = None,
    environments: TableLike | None = None,
    duration_s: float | None = None,
    logs: str | Path | None = "logs",
    tags: Mapping[str, object] | None = None,
    progress: Progress = quiet,
) -> GymReport:
    """Drive episodes in `env`, an id or an environment, and close it.

    Episode i resets with `seed` + i. `make` holds the arguments of `gymnasium.make`. `duration_s`
    is simulated time, over all episodes. With `logs=None` nothing is recorded.
    """
    if env is None:
        raise UsageError("no environment is named.", "Give one, like --env CarRacing-v3")
    if episodes < 1 or seed < 0:
        raise UsageError(f"{episodes} episodes from seed {seed}.", "Give 1 or more, and 0 or more.")
    left_s, _ = check_limits(duration_s, None)
    known, run_tags = load_table(environments), {"driver": "model"} | clean_tags(tags)
    if isinstance(env, str):
        env = make_environment(find_environment(env, known), nested(make or {}))
    elif make:
        raise UsageError("this environment is made already.", "Leave out make, or give an id.")
    with (
        stop_requests() as stop,
        GymRecorder(env, logs, run_tags, environments=known, model_driven=True) as recorder,
    ):
        runner = PolicyRunner(driver)
        details = {} if logs is None else runner.details(logs)
        recorder.details = {"drive": details}
        for episode in range(episodes):
            progress(f"Episode {episode + 1}", episode, episodes)
            recorder.reset(seed=seed + episode)
            _require_fit(recorder, runner)
            _drive_episode(recorder, runner, stop, left_s)
            left_s -= recorder.time_s
            if stop.is_set() or left_s <= 0:
                break
        ended = [episode for episode in recorder.episodes if episode["ended"]]
        summary, run = runner.predictions.summary(), recorder.run
        report = GymReport(
            env=recorder.interface.name,
            seed=seed,
            returns=[episode["return"] for episode in ended],
            steps=[episode["steps"] for episode in ended],
            latency_ms=summary["latency_ms"],
            run=run.id if run else None,
            notes=[*recorder.interface.notes, *_rate_notes(recorder, runner)],
        )
        if len(ended) < len(recorder.episodes):
            report.notes.append("The last episode was cut short, and does not count.")
        recorder.details = {"drive": details | report.flat()}
    if stop.is_set():
        raise Interrupted(report)
    return report


def _rate_notes(env: GymRecorder, runner: PolicyRunner) -> list[str]:
    expected_hz, step_s = runner.policy.rate_hz, env.interface.step_s
    if step_s is None or math.isclose(expected_hz * step_s, 1, rel_tol=0.01):
        return []
    return [
        f"The model expects {expected_hz:g} Hz, and drove at the environment's {1 / step_s:g} Hz."
    ]


def _require_fit(env: GymRecorder, runner: PolicyRunner) -> None:
    """Refuse a policy that cannot drive here, before any row of it is stored."""
    interface, policy = env.interface, runner.policy
    fields, env.fields = env.fields, {}
    table_remedy = "Describe it in a table of environments, and give that with --environments."
    if interface.frame(fields) is None:
        raise SimlogError(
            f"{interface.name} gives no picture to drive by.",
            "To drive by what it renders, add --make render_mode=rgb_array",
        )
    if policy.view is not None:
        runner.require_view(interface.view, "Drive it where it learned, or train it here.")
    if policy.steering not in interface.controls:
        raise SimlogError(
            f"the model steers in {policy.steering}, and {interface.name} has no such control.",
            table_remedy,
        )
    if getattr(policy, "reads_speed", False) and math.isnan(interface.speed(fields)):
        raise SimlogError(
            f"the model reads the speed, and {interface.name} is not known to give it.",
            f"Train on a dataset without speed. Or: {table_remedy}",
        )
    env.fields = fields


def _drive_episode(
    env: GymRecorder, runner: PolicyRunner, stop: threading.Event, limit_s: float
) -> None:
    interface, policy = env.interface, runner.policy
    names = policy.steering, "throttle", "brake"
    policy.reset()
    while not (env.episodes[-1]["ended"] or stop.is_set()) and env.time_s < limit_s:
        frame = interface.frame(env.fields)
        assert frame is not None
        size = frame.shape[1], frame.shape[0]
        predicted, latency_ns = runner.act(frame, size, interface.speed(env.fields))
        runner.predictions.add(predicted, None, latency_ns)
        controls = dict(zip(names, predicted, strict=True))
        row = {f"predicted.{name}": value for name, value in controls.items()}
        row |= {f"true.{name}": math.nan for name in names} | {"latency_ns": latency_ns}
        env.fields |= {f"{PREDICTIONS}.{name}": np.array(value) for name, value in row.items()}
        env.step(interface.to_action(controls))
