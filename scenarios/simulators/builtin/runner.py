"""The built-in simulator, as a sweep runs it."""

from typing import TYPE_CHECKING

import xxhash

from simlog.scenarios import dynamics
from simlog.scenarios.maneuvers import maneuver_class, maneuver_for, maneuver_name
from simlog.scenarios.racing.laps import NAME as CAMERA_LAPS
from simlog.scenarios.racing.laps import CameraLaps, camera_laps
from simlog.scenarios.simulators import Parameters, Simulator, refuse_unused
from simlog.scenarios.simulators.builtin import simulate

if TYPE_CHECKING:
    from simlog.logger.runs.staged import StagedRun


class BuiltIn(Simulator):
    name = "builtin"

    def validate(self, cell: Parameters) -> None:
        name = maneuver_name(cell)
        fields = (CameraLaps if name == CAMERA_LAPS else maneuver_class(name)).model_fields
        refuse_unused(cell, ["maneuver", *(f.alias or key for key, f in fields.items())], name)

    def fingerprint(self, cell: Parameters) -> str:
        """A hash of the cell's car, its maneuver's plan, and the simulator's version."""
        if laps := camera_laps(cell):
            return laps.fingerprint()
        text = f"{dynamics.VERSION} {maneuver_for(cell).fingerprint()}"
        return xxhash.xxh3_128_hexdigest(text.encode())

    def drive(self, cell: Parameters, run: "StagedRun") -> None:
        if laps := camera_laps(cell):
            from simlog.scenarios.racing.recording import record_laps

            record_laps(laps, run)
            return
        result = simulate(cell)
        manifest = run.manifest
        manifest.mapping = result.mapping
        manifest.tags.setdefault("car", maneuver_for(cell).car)
        manifest.tags.update(result.tags)
        manifest.details["simulator_version"] = dynamics.VERSION
        for name, table in result.streams.items():
            run.write(name, table)

    def speed_is_cap(self, cell: Parameters) -> bool:
        return super().speed_is_cap(cell) or maneuver_for(cell).plan().slow_for_corners

    def friction_varies(self, cell: Parameters) -> bool:
        return not camera_laps(cell) and bool(maneuver_for(cell).plan().mu_changes)
