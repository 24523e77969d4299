"""`simlog drive`."""

from typing import Any

from simlog.schemas.errors import UsageError, suggest
from simlog.trainers.closed_loop.report import DriveReport
from simlog.trainers.closed_loop.runner import PolicyLike


def drive(driver: PolicyLike, sim: str = "builtin", **options: Any) -> DriveReport:
    """Let a model, or any `Policy`, drive in "builtin" or "ac", and record that as a run.

    Both take `laps`, `shadow`, `duration_s`, `max_interventions`, `logs` and `tags`. The built-in
    world also takes `oracle_share`, `real_time` and the parameters of the maneuver `camera-laps`,
    such as `track`. The game takes those of `drive_ac`, such as `view` and `reference_s`.

    Ctrl+C seals the run and raises `Interrupted`, which holds the report so far.
    """
    name = sim.strip().lower()
    if name == "builtin":
        from simlog.trainers.closed_loop.builtin import drive_builtin

        return drive_builtin(driver, **options)
    if name == "ac":
        from simlog.trainers.closed_loop.game import drive_ac

        return drive_ac(driver, **options)
    raise UsageError(f'there is no simulator "{sim}" to drive.', suggest(name, ("builtin", "ac")))
