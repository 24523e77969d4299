"""The table, applied to one environment: its rate, its fields, and its actions as controls."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import Env, spaces
from numpy.typing import NDArray

from simlog.logger.bridges.gym.fields import Fields, Picture, numeric_fields, space_fields
from simlog.logger.bridges.gym.table import Number, Table, attribute, look_up, misses
from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import SimlogError

RENDER = "render"
_MIN_STEP_S, _MAX_STEP_S = 1e-6, 1e6
_TABLE_REMEDY = "Correct its entry in your table of environments."


class Interface:
    """Make one after a reset, at which an environment may change its spaces."""

    def __init__(self, env: Env[Any, Any], table: Table, rate_hz: float | None = None) -> None:
        self._env = env
        # Shimmy's adapter holds an environment of the old `gym` package.
        self._core = core = getattr(env.unwrapped, "gym_env", env).unwrapped
        entry = look_up(core, table)
        spec = env.unwrapped.spec
        self.name = spec.id if spec else type(core).__name__
        self.view, self.teacher = entry.view or self.name, entry.teacher
        self.notes: list[str] = []
        if misses(core, table):
            self.notes.append(f"No entry of your table fits the class {type(core).__name__}.")

        controls, self.channels = entry.controls, entry.channels
        if controls and env.action_space != env.unwrapped.action_space:
            controls, self.teacher = {}, None
            self.notes.append("A wrapper changes the actions, so they give no channels.")
        if env.observation_space != env.unwrapped.observation_space:
            self.view += "-wrapped"  # Its picture may be cropped, or gray.
            self.channels = {
                name: channel
                for name, channel in entry.channels.items()
                if name == "frame" or not str(channel.source).startswith("observation")
            }
        self.controls = {
            name: (control.index, self._number(control.scale), control.offset)
            for name, control in controls.items()
        }
        """Each control's index in an action, its scale and its offset."""
        self._check_controls()
        sources = (name for c in self.channels.values() for name in (str(c.source), *c.others))
        self._attributes = {field_of(name): None for name in sources if name.startswith("env.")}

        self.step_s: float | None = None
        """None for a simulator that runs in real time."""
        if rate_hz or entry.rate_hz:
            self.step_s = 1 / self._number(rate_hz or entry.rate_hz or 1)
        elif entry.step_s:
            self.step_s = math.prod(map(self._number, entry.step_s))
        elif not entry.real_time:
            self.step_s = self._conventional_step_s()
        if self.step_s is not None and not _MIN_STEP_S <= self.step_s <= _MAX_STEP_S:
            raise SimlogError(
                f"a step of {self.name} lasts {self.step_s:g} s.", "Give its rate_hz."
            )

    def _number(self, given: Number) -> float:
        value = attribute(self._core, given) if isinstance(given, str) else given
        if not (isinstance(value, int | float | np.number) and math.isfinite(value) and value):
            raise SimlogError(f"{self.name}: {given} is no number other than 0.", _TABLE_REMEDY)
        return float(value)

    def _conventional_step_s(self) -> float:
        if isinstance(dt := attribute(self._core, "dt"), float) and dt > 0:
            return dt
        if fps := self._env.metadata.get("render_fps"):
            self.notes.append("Time is counted at the environment's render_fps.")
            return 1 / float(fps)
        self.notes.append("The environment states no rate, so a step counts as a second.")
        return 1.0

    def _check_controls(self) -> None:
        space = self._env.action_space
        size = space.low.size if isinstance(space, spaces.Box) else 0
        for name, (index, _, _) in self.controls.items():
            if index >= size:
                raise SimlogError(
                    f"{self.name}: {name} is number {index} of an action, but those are {space}.",
                    _TABLE_REMEDY,
                )

    def observed(self, observation: Any, info: Mapping[str, Any]) -> Fields:
        """What a reset or a step gave, with the attributes that channels are read from."""
        fields = space_fields("observation", self._env.observation_space, observation, None)
        for name in self._attributes:
            fields |= numeric_fields(name, attribute(self._core, name.removeprefix("env.")))
        if self._env.render_mode == "rgb_array":
            fields |= numeric_fields(RENDER, self._env.render())
        return fields | numeric_fields("info", info)

    def acted(self, action: Any, label: Any = None) -> Fields:
        """An action and its label, and the controls that the label, or else the action, means."""
        space = self._env.action_space
        fields = space_fields("action", space, action, np.float64)
        if label is not None:
            fields |= space_fields("label", space, label, np.float64)
        controls = self.to_controls(action if label is None else label)
        return fields | {f"controls.{name}": np.array(value) for name, value in controls.items()}

    def to_controls(self, action: Any) -> dict[str, float]:
        controls: dict[str, float] = {}
        for name, (index, scale, offset) in self.controls.items():
            controls[name] = _bounded(name, float(np.ravel(action)[index]) * scale + offset)
        return controls

    def to_action(self, controls: Mapping[str, float], others: Any = None) -> NDArray[Any]:
        """The action for some controls. Two pedals on one axis cancel each other.

        Its other numbers are those of the action `others`, or zero.
        """
        space = self._env.action_space
        assert isinstance(space, spaces.Box)
        action = np.zeros(space.low.size) if others is None else np.array(others, float).ravel()
        used = {name: control for name, control in self.controls.items() if name in controls}
        action[[index for index, _, _ in used.values()]] = 0
        for name, (index, scale, offset) in used.items():
            action[index] += (_bounded(name, controls[name]) - offset) / scale
        return np.asarray(action.reshape(space.shape).clip(space.low, space.high), space.dtype)

    def frame_field(self, pictures: Iterable[str]) -> str | None:
        """Which of these pictures is the channel `frame`: the table's, or else the first."""
        named = self.channels.get("frame")
        return next((name for name in pictures if not named or name == named.source), None)

    def frame(self, fields: Fields) -> NDArray[np.uint8] | None:
        pictures = {name: f.pixels for name, f in fields.items() if isinstance(f, Picture)}
        return pictures.get(self.frame_field(pictures) or "")

    def speed(self, fields: Fields) -> float:
        """In m/s, as the run's channel has it. NaN if there is none."""
        entry = self.channels.get("speed")
        if entry is None or entry.others:
            return math.nan
        name, _, item = str(entry.source).removesuffix("]").partition("[")
        values = np.ravel(fields.get(name, math.nan))
        value = float(values[int(item or 0)]) if int(item or 0) < len(values) else math.nan
        gain = entry.to_si("speed").gain if entry.unit else 1.0
        return entry.sign * value * gain * entry.scale + entry.offset


def field_of(source: str) -> str:
    """A channel's source, without the index of an item."""
    return source.partition("[")[0]


def _bounded(name: str, value: float) -> float:
    low, high = CHANNELS[name].bounds or (-math.inf, math.inf)
    return min(max(value, low), high) + 0.0  # Adding zero makes -0.0 positive.
