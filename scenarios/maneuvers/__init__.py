"""Maneuvers by name. Each turns a grid cell's parameters into a plan that any simulator reads."""

import inspect
from collections.abc import Callable, Mapping
from typing import TypeVar

from simlog.scenarios.maneuvers import courses, steered
from simlog.scenarios.maneuvers.base import Maneuver
from simlog.scenarios.maneuvers.plan import Gate, Plan, Steering
from simlog.schemas.errors import SimlogError, suggest
from simlog.schemas.userfiles import validate

__all__ = [
    "MANEUVERS",
    "Gate",
    "Maneuver",
    "Plan",
    "Steering",
    "maneuver_class",
    "maneuver_for",
    "register_maneuver",
]

_BUILT_IN: dict[str, type[Maneuver]] = {
    "lane-change": courses.LaneChange,
    "j-turn": steered.JTurn,
    "slalom-18": courses.Slalom18,
    "slalom-36": courses.Slalom36,
    "race-track": courses.RaceTrack,
    "iso-3888-1": courses.Iso3888Part1,
    "iso-3888-2": courses.Iso3888Part2,
    "step-steer": steered.StepSteer,
    "sine-with-dwell": steered.SineWithDwell,
    "fishhook": steered.Fishhook,
    "steady-circle": courses.SteadyCircle,
    "sine-sweep": steered.SineSweep,
}
MANEUVERS = dict(_BUILT_IN)

_Class = TypeVar("_Class", bound=type[Maneuver])


def register_maneuver(name: str) -> Callable[[_Class], _Class]:
    """A class decorator that makes a `Maneuver` subclass known to grids as `name`."""
    if not isinstance(name, str) or not name.strip():
        raise SimlogError("a maneuver needs a name.", 'Write @register_maneuver("my-maneuver").')
    key = name.strip().lower()
    if key in _BUILT_IN:
        raise SimlogError(f'"{name}" is a built-in maneuver.', "Give yours another name.")

    def register(maneuver: _Class) -> _Class:
        is_maneuver = isinstance(maneuver, type) and issubclass(maneuver, Maneuver)
        if not is_maneuver or inspect.isabstract(maneuver):
            raise SimlogError(f'"{name}" must be a subclass of Maneuver that defines lay_out.')
        MANEUVERS[key] = maneuver
        return maneuver

    return register


def maneuver_class(name: str) -> type[Maneuver]:
    """The class of a maneuver. Its pydantic fields are its parameters."""
    try:
        return MANEUVERS[name.strip().lower()]
    except KeyError:
        raise SimlogError(f'there is no maneuver "{name}".', suggest(name, MANEUVERS)) from None


def maneuver_for(cell: Mapping[str, object]) -> Maneuver:
    """A cell's maneuver with its parameters. A parameter that it does not use is refused."""
    parameters = dict(getattr(cell, "parameters", cell))  # A grid's cell also holds its id.
    if "maneuver" not in parameters:
        raise SimlogError("the cell names no maneuver.", suggest("", MANEUVERS))
    name = str(parameters.pop("maneuver"))
    return validate(maneuver_class(name), parameters, name)
