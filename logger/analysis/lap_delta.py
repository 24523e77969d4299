"""Where one lap gains and loses time against another."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from simlog.logger.analysis.choosing import choose_laps
from simlog.logger.analysis.laps.aligning import stations_of, times_at
from simlog.logger.analysis.laps.cutting import Cut
from simlog.logger.analysis.laps.finding import Laps, find_laps
from simlog.logger.analysis.laps.kinds import is_regular
from simlog.logger.analysis.laps.lines import StartLine
from simlog.logger.analysis.reading import read_run
from simlog.logger.runs.catalog import open_run
from simlog.logger.runs.run import Run
from simlog.schemas.errors import SimlogError, UsageError

if TYPE_CHECKING:
    import polars as pl

_SAME_LINE_WIDTHS = 2


def compare_laps(
    run: Run | str | Path,
    lap: int | str,
    reference: int | str = "best",
    *,
    reference_run: Run | str | Path | None = None,
    start_line: StartLine | None = None,
    logs: str | Path = "logs",
) -> "pl.DataFrame":
    """A lap beside a reference lap of the same run, or of another, about every 2 m of the track.

    A lap is a number or "best". The columns are `distance_m` along the reference, `time_s`,
    `speed`, both also with `reference_` in front, `delta_s`, which is positive where the lap is
    behind, and the reference's `x` and `y` if it has a position.
    """
    import polars as pl

    own, found = _laps_of(run, start_line, logs)
    other, theirs = (
        (own, found) if reference_run is None else _laps_of(reference_run, start_line, logs)
    )
    cut, base = _whole_lap(own, found, lap), _whole_lap(other, theirs, reference)
    _require_same_track(cut, base)
    stations = stations_of(base)
    columns = {"distance_m": stations}
    for prefix, one in (("", cut), ("reference_", base)):
        times = times_at(one, base, stations)
        columns[f"{prefix}time_s"] = times - one.start_s
        if one.stint.speed is not None:
            columns[f"{prefix}speed"] = one.stint.speed.at(times)
    columns["delta_s"] = columns["time_s"] - columns["reference_time_s"]
    if base.stint.path is not None:
        places = base.stint.path.at(times)
        columns |= {"x": np.ascontiguousarray(places.real), "y": np.ascontiguousarray(places.imag)}
    return pl.DataFrame(columns)


def _laps_of(
    run: Run | str | Path, start_line: StartLine | None, logs: str | Path
) -> tuple[Run, Laps]:
    run = run if isinstance(run, Run) else open_run(run, logs)
    return run, find_laps(read_run(run), run.manifest.lap_timing, start_line)


def _whole_lap(run: Run, found: Laps, choice: int | str) -> Cut:
    chosen = choose_laps(run, found, choice)
    if len(chosen) > 1:
        raise UsageError(f'"{choice}" is {len(chosen)} laps of {run.name}.', "Give one's number.")
    cut = found.cuts[found.laps.index(chosen[0])]
    if not chosen[0].timed:
        raise SimlogError(
            f"lap {chosen[0].lap} of {run.name} is not timed from the line to the line.",
            "Choose a flying lap.",
        )
    if not cut.metres:
        raise SimlogError(f"{run.name} has no speed or position.", "Map one, to tell distance.")
    return cut


def _require_same_track(cut: Cut, base: Cut) -> None:
    if not is_regular(cut, base.metres):
        raise SimlogError(
            f"the lap is {cut.metres:,.0f} m long, and the reference {base.metres:,.0f} m.",
            "Compare whole laps of one track.",
        )
    if cut.stint.path is not None and base.stint.path is not None:
        apart_m = float(abs(cut.stint.path.at(cut.start_s) - base.stint.path.at(base.start_s)))
        if apart_m > _SAME_LINE_WIDTHS * base.stint.half_width_m:
            raise SimlogError(
                f"the two laps start {apart_m:,.0f} m apart.", "Give one start_line for both."
            )
