"""The built-in simulator. Only simulating loads numba; validating and hashing a cell do not."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from simlog.scenarios.cars import load_car
from simlog.scenarios.maneuvers import maneuver_for

if TYPE_CHECKING:
    from simlog.scenarios.simulators.builtin.simulation import SimulationResult


def simulate(cell: Mapping[str, object]) -> "SimulationResult":
    """Drive one cell: `maneuver`, and any of its parameters such as `mu`, `speed_kph` and `car`."""
    from simlog.scenarios.simulators.builtin.simulation import simulate_plan

    maneuver = maneuver_for(cell)
    car = load_car(maneuver.car)
    return simulate_plan(maneuver.plan(car), car)
