"""The built-in simulator, as a sweep runs it."""

from typing import TYPE_CHECKING

import xxhash

from simlog.logger.runs.inputs import Input
from simlog.scenarios import dynamics
from simlog.scenarios.cars import load_car
from simlog.scenarios.cars.changes import differences
from simlog.scenarios.maneuvers import maneuver_class, maneuver_for, maneuver_name
from simlog.scenarios.maneuvers.replay import Replay
from simlog.scenarios.racing.laps import NAME as CAMERA_LAPS
from simlog.scenarios.racing.laps import CameraLaps, camera_laps
from simlog.scenarios.simulators import Parameters, SentFile, Simulator, named_files, refuse_unused
from simlog.scenarios.simulators.builtin.inputs import car_input, track_input
from simlog.scenarios.simulators.builtin.scenario import (
    DRAW_KEYS,
    ROAD_KEYS,
    maneuver_keys,
    scenario_for,
)
from simlog.schemas.car import Car
from simlog.schemas.findings import all_of
from simlog.schemas.mapping import Mapping

if TYPE_CHECKING:
    from simlog.logger.runs.staged import StagedRun


class BuiltIn(Simulator):
    name = "builtin"
    fingerprint_covers_inputs = True

    def validate(self, cell: Parameters) -> None:
        name = maneuver_name(cell)
        fields = (CameraLaps if name == CAMERA_LAPS else maneuver_class(name)).model_fields
        used = ["maneuver", *(field.alias or key for key, field in fields.items())]
        if name == CAMERA_LAPS:
            refuse_unused(cell, used, name)
        else:
            own = {key: cell[key] for key in maneuver_keys(cell)}
            refuse_unused(own, [*used, *DRAW_KEYS, *ROAD_KEYS], name)

    def fingerprint(self, cell: Parameters) -> str:
        """A hash of the cell's car, its road, its maneuver's plan, and the simulator's version."""
        if laps := camera_laps(cell):
            return laps.fingerprint()
        text = f"{dynamics.VERSION} {scenario_for(cell).fingerprint()}"
        return xxhash.xxh3_128_hexdigest(text.encode())

    def inputs(self, cell: Parameters) -> dict[str, Input]:
        inputs = {
            name: track_input(path) if name == "track" else Input.of_file(path)
            for name, path in named_files(cell).items()
            if name != "car"
        }
        # The car as its file has it: cells that vary or draw its values are of one car.
        car = (camera_laps(cell) or maneuver_for(maneuver_keys(cell))).car
        return inputs | {"car": car_input(car)}

    def sent_files(self, cell: Parameters) -> dict[str, SentFile]:
        files = super().sent_files(cell)
        if "log" in cell and isinstance(replay := maneuver_for(maneuver_keys(cell)), Replay):
            files["log"] = SentFile(*replay.excerpt(), ".")
        return files

    def drive(self, cell: Parameters, run: "StagedRun") -> None:
        if laps := camera_laps(cell):
            from simlog.scenarios.racing.recording import record_laps

            record_laps(laps, run)
            return
        from simlog.scenarios.simulators.builtin.simulation import simulate_plan

        scenario = scenario_for(cell)
        result = simulate_plan(scenario.plan(), scenario.car, road=scenario.road)
        manifest = run.manifest
        run.quick = True  # For smooth floats like these, that is also a third smaller.
        manifest.mapping = result.mapping
        manifest.tags.setdefault("car", scenario.maneuver.car)
        if "car_seed" in cell:
            drawn = differences(load_car(scenario.maneuver.car), scenario.car)
            manifest.details["drawn"] = {**drawn}
        manifest.tags.update(result.tags)
        manifest.waived |= _deliberate_errors(scenario.car, result.mapping)
        manifest.details["simulator_version"] = dynamics.VERSION
        for name, table in result.streams.items():
            run.write(name, table)

    def speed_is_cap(self, cell: Parameters) -> bool:
        return super().speed_is_cap(cell) or scenario_for(cell).plan().slow_for_corners

    def friction_varies(self, cell: Parameters) -> bool:
        return not camera_laps(cell) and bool(scenario_for(cell).plan().mu_changes)


def _deliberate_errors(car: Car, mapping: Mapping) -> dict[str, str]:
    """Waivers, without which the check would undo these errors or datasets drop their channels."""
    waived = {
        all_of(name): "The car's sensor is simulated with its errors."
        for name, entry in mapping.entries.items()
        if str(entry.source).startswith("sensors:")
    }
    if car.steering.lag_s:
        for name in ("steering_wheel_angle", "steering_input", "road_wheel_angle"):
            waived[f"{name}:delay"] = "The car's steering is simulated with its lag."
    return waived
