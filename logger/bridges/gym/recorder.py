"""A Gymnasium wrapper that records a run."""

# ruff: noqa: E402  (Gymnasium is imported only after the check that it is installed.)

import atexit
import math
import time
from collections import abc
from pathlib import Path
from typing import Any, Literal, SupportsFloat

import numpy as np

from simlog.schemas.errors import SimlogError, UsageError, require_extra

require_extra("gymnasium", "gym")

import gymnasium
from gymnasium.utils import RecordConstructorArgs

from simlog.logger.bridges.gym.fields import Fields
from simlog.logger.bridges.gym.interface import Interface
from simlog.logger.bridges.gym.source import StepSource
from simlog.logger.bridges.gym.table import TableLike, load_table
from simlog.logger.bridges.recording import LiveRecorder
from simlog.logger.runs.run import Run
from simlog.schemas.mapping import MappingLike
from simlog.schemas.run import Status

_MAX_LISTED = 10_000  # Episodes in a run's details, which every listing of the logs reads.


class GymRecorder(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Records an environment as one run, with an episode for each reset, until `close`.

    A row holds an observation, the action that answered it, and that action's reward. Frames are
    the observation's pictures, and those of `render` if `render_mode` is "rgb_array".
    `environments` adds to the table of environments, and `rate_hz` overrides the rate of steps.
    A kill loses at most the last 0.25 s. With `logs=None` nothing is stored.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        logs: str | Path | None = "logs",
        tags: abc.Mapping[str, object] | None = None,
        *,
        mapping: MappingLike | None = None,
        environments: TableLike | None = None,
        rate_hz: float | None = None,
        model_driven: bool = False,
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise UsageError(
                f"a {type(env).__name__} is not a Gymnasium environment.",
                "Wrap each environment of a vector by itself, and one of `gym` with Shimmy first.",
            )
        if rate_hz is not None and not 0 < rate_hz < math.inf:
            raise UsageError(f"rate_hz is {rate_hz}.", "Give the steps in a second.")
        options: dict[str, Any] = {"tags": tags, "mapping": mapping, "model_driven": model_driven}
        RecordConstructorArgs.__init__(
            self, logs=logs, environments=environments, rate_hz=rate_hz, **options
        )
        gymnasium.Wrapper.__init__(self, env)
        self.episodes: list[dict[str, Any]] = []
        """Of each episode so far: its `seed`, `steps` and `return`, and whether it has `ended`."""
        self.fields: Fields = {}
        """Those of the latest observation. What is added here is stored in its row."""
        self.details: dict[str, Any] = {}
        """Added to the run's details."""
        self._table, self._rate_hz = load_table(environments), rate_hz
        self._source = StepSource()
        self._recorder = None if logs is None else LiveRecorder(self._source, logs, **options)
        self._interface: Interface | None = None
        self._reset_ns = self._t_ns = 0
        self._closed = False

    @property
    def interface(self) -> Interface:
        if self._interface is None:
            raise gymnasium.error.ResetNeeded("Call reset first.")
        return self._interface

    @property
    def time_s(self) -> float:
        """The time of the latest observation, from its episode's start."""
        return self._t_ns / 1e9

    @property
    def run(self) -> Run | None:
        """The run as it is stored now, or None before its first rows."""
        if self._recorder is None:
            return None
        self._recorder.flush()
        writer = self._recorder.writer
        return Run(writer.live.folder) if writer else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._store_row()
        # MetaDrive's reset takes no options.
        given: dict[str, Any] = {} if options is None else {"options": options}
        observation, info = self.env.reset(seed=seed, **given)
        self._interface = Interface(self.env, self._table, self._rate_hz)
        if self._recorder and not self.episodes:  # Only now, so that a forked copy has threads.
            self._source.tags = {"env": self._interface.name}
            self._source.details = self.details
            self._recorder.start()
            atexit.register(self.close)
        seed = None if seed is None else int(seed)
        self.episodes.append({"seed": seed, "steps": 0, "return": 0.0, "ended": False})
        self._reset_ns, self._t_ns = time.perf_counter_ns(), 0
        self.fields = self._interface.observed(observation, info)
        return observation, info

    def step(
        self, action: Any, label: Any = None
    ) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """A `label` is the action to learn from, where that is not the one that is taken."""
        interface = self.interface
        self._require_recording()
        acted = interface.acted(action, label)  # First, as the environment may change its action.
        observation, reward, terminated, truncated, info = self.env.step(action)
        earned = float(np.asarray(reward).sum())  # Several agents may each get one.
        self.fields |= acted | {
            "reward": np.array(earned),
            "terminated": np.array(np.all(terminated)),
            "truncated": np.array(np.all(truncated)),
        }
        self._store_row()
        episode = self.episodes[-1]
        episode["steps"] += 1
        episode["return"] += earned
        episode["ended"] = bool(np.all(terminated) or np.all(truncated))
        if interface.step_s is None:
            self._t_ns = time.perf_counter_ns() - self._reset_ns
        else:
            self._t_ns = round(episode["steps"] * interface.step_s * 1e9)
        self.fields = interface.observed(observation, info)
        return observation, reward, terminated, truncated, info

    def close(self, status: Status = "complete") -> None:
        """Seal the run, and close the environment."""
        if self._closed:
            return
        atexit.unregister(self.close)
        try:
            if self._recorder:
                if not self._recorder.failed:
                    self._store_row()
                with self._recorder.read_lock:
                    self._source.note_missing_fields()
                self._source.details = self.details | {"episodes": self.episodes[:_MAX_LISTED]}
                self._recorder.stop(status)
        finally:
            self._closed = True
            self.env.close()

    def __enter__(self) -> "GymRecorder":
        return self

    def __exit__(self, *raised: Any) -> Literal[False]:
        self.close("truncated" if isinstance(raised[1], Exception) else "complete")
        return False

    def _require_recording(self) -> None:
        if self._closed:
            raise SimlogError("this recorder is closed.", "Wrap a new environment in a new one.")
        if self._recorder and self._recorder.failure is not None:
            raise self._recorder.failure

    def _store_row(self) -> None:
        """An episode's last observation is answered by no action, and has a row without one."""
        self._require_recording()
        fields, self.fields = self.fields, {}
        if self._recorder and fields:
            with self._recorder.read_lock:
                self._source.add(self.interface, len(self.episodes) - 1, self._t_ns, fields)
