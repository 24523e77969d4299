"""`simlog drive`."""

from typing import Any, Literal, overload

from simlog.schemas.errors import UsageError, suggest
from simlog.trainers.closed_loop.report import DriveReport, GymReport
from simlog.trainers.closed_loop.runner import PolicyLike


@overload
def drive(
    driver: PolicyLike, sim: Literal["builtin", "ac"] = ..., **options: Any
) -> DriveReport: ...
@overload
def drive(driver: PolicyLike, sim: Literal["gym"], **options: Any) -> GymReport: ...
@overload
def drive(driver: PolicyLike, sim: str, **options: Any) -> DriveReport | GymReport: ...
def drive(driver: PolicyLike, sim: str = "builtin", **options: Any) -> DriveReport | GymReport:
    """Let a model, or any `Policy`, drive in "builtin", "ac" or "gym", and record that as a run.

    The first two take `laps`, `shadow`, `duration_s`, `max_interventions`, `logs` and `tags`. The
    built-in world also takes `oracle_share`, `real_time` and the parameters of the maneuver
    `camera-laps`, such as `track`. The game takes those of `drive_ac`, such as `view` and
    `reference_s`. Gymnasium takes those of `drive_gym`, such as `env`, `episodes` and `seed`.

    Ctrl+C seals the run and raises `Interrupted`, which holds the report so far.
    """
    name = sim.strip().lower()
    if name == "builtin":
        from simlog.trainers.closed_loop.builtin import drive_builtin

        return drive_builtin(driver, **options)
    if name == "ac":
        from simlog.trainers.closed_loop.game import drive_ac

        return drive_ac(driver, **options)
    if name == "gym":
        from simlog.trainers.closed_loop.gym import drive_gym

        return drive_gym(driver, **options)
    known = ("builtin", "ac", "gym")
    raise UsageError(f'there is no simulator "{sim}" to drive.', suggest(name, known))
