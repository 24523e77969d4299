"""`simlog drive`."""

from typing import Any

from simlog.schemas.errors import UsageError, suggest
from simlog.trainers.closed_loop.pilot import Driver
from simlog.trainers.closed_loop.report import DriveReport


def drive(driver: Driver, sim: str = "builtin", **options: Any) -> DriveReport:
    """Let a model, or any `Policy`, drive. `options` are those of `drive_builtin` or `drive_ac`.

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
