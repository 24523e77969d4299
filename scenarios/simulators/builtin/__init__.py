"""The built-in simulator. Only driving loads numba; checking and hashing a cell do not."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import xxhash

from simlog.scenarios.cars import load_car
from simlog.scenarios.dynamics import VERSION
from simlog.scenarios.maneuvers import maneuver_for
from simlog.schemas import mapping
from simlog.schemas.tags import TagValue

if TYPE_CHECKING:
    import pyarrow as pa


Outcome = Literal["ok", "left-road", "spun", "rolled-over"]


@dataclass(frozen=True)
class Drive:
    """What driving one cell gave."""

    streams: "dict[str, pa.Table]"
    """"state" holds the true state and the driver's inputs, "imu" what the IMU feels."""
    mapping: mapping.Mapping
    tags: dict[str, TagValue]
    """`outcome`, with `outcome_s` unless that is "ok", and `gates_missed` on a cone course."""


def validate(cell: Mapping[str, object]) -> None:
    """Raise an error unless the cell can be driven and all its parameters are used."""
    maneuver_for(cell).plan()


def fingerprint(cell: Mapping[str, object]) -> str:
    """A hash of the cell's car, its maneuver as laid out, and the simulator's version."""
    return xxhash.xxh3_128_hexdigest(f"{VERSION} {maneuver_for(cell).fingerprint()}".encode())


def simulate(cell: Mapping[str, object]) -> Drive:
    """Drive one cell: `maneuver`, and any of its parameters such as `mu`, `speed_kph` and `car`."""
    from simlog.scenarios.simulators.builtin.drive import drive_plan

    maneuver = maneuver_for(cell)
    car = load_car(maneuver.car)
    return drive_plan(maneuver.plan(car), car)
