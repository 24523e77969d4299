"""A run's laps: from a given line, the lap channel, the logger's line, or else the path."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from simlog.logger.analysis.laps.aligning import stations_of, times_at
from simlog.logger.analysis.laps.curves import MAX_LAPS, lap_curves
from simlog.logger.analysis.laps.cutting import Cut, cut_at_line, cut_by_count
from simlog.logger.analysis.laps.kinds import is_regular, kinds_of, usual_length
from simlog.logger.analysis.laps.lines import (
    Line,
    StartLine,
    distances_to_steps,
    parse_start_line,
)
from simlog.logger.analysis.laps.loops import line_from_path
from simlog.logger.analysis.laps.stints import MAX_FIX_STEP_S, Stint
from simlog.logger.analysis.reading import Reading
from simlog.logger.signals.fields import Floats
from simlog.schemas.analysis import Curve, Figure, Lap
from simlog.schemas.errors import UsageError
from simlog.schemas.run import LapTiming

MAX_SECTORS = 100
_DEFAULT_SECTORS = 3
_DIGITS = 3  # Of times in seconds.


@dataclass
class Laps:
    laps: list[Lap] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    cuts: list[Cut] = field(default_factory=list, repr=False)
    """One for each lap."""
    best: Figure | None = None
    """The best lap's time, within one position fix, or else one sample of the lap channel."""


def find_laps(
    reading: Reading,
    lap_timing: LapTiming | None = None,
    start_line: StartLine | None = None,
    sectors: int | None = None,
    curves: bool = False,
) -> Laps:
    """`sectors` are of equal length. The default is the logger's, or else three."""
    check_sectors(sectors)
    found, timing = Laps(), lap_timing or LapTiming()
    stints = [Stint(reading.signals, episode) for episode in reading.signals.spans]
    if start_line is None:
        found.cuts = _cut(stints, timing, found.notes)
    else:
        timing = LapTiming()
        found.cuts = _cut_at_given(stints, parse_start_line(start_line), found.notes)
    cuts, left_out = found.cuts, [span for spans in reading.left_out.values() for span in spans]
    for cut, kind in zip(cuts, kinds_of(cuts, circuit=timing.finish is None), strict=True):
        metres, first_ns, last_ns = cut.metres, *map(cut.stint.time_ns, (cut.start_s, cut.end_s))
        if kind == "flying" and any(
            episode == cut.stint.episode and start < last_ns and end > first_ns
            for episode, start, end in left_out
        ):
            kind = "invalid"
        found.laps.append(
            Lap(
                lap=max(cut.number, found.laps[-1].lap + 1) if found.laps else cut.number,
                episode=cut.stint.episode,
                start_ns=first_ns,
                end_ns=last_ns,
                start_s=round(max(cut.start_s, 0), _DIGITS),
                time_s=round(cut.end_s - cut.start_s, _DIGITS),
                kind=kind,
                timed=cut.whole and cut.sure,
                distance_m=None if metres is None else round(metres, 1),
            )
        )
        if kind == "incomplete" and cut.whole:
            cause = "is not as long as the others" if cut.sure else "crosses the line without a fix"
            found.notes.append(f"lap {found.laps[-1].lap} {cause}, so its time does not count.")
    _compare(found, timing, sectors, curves)
    return found


def listed_laps(reading: Reading, timing: LapTiming) -> Laps:
    """The logger's own list, for a file whose rows hold none of its laps. They span no rows."""
    episode, (_, end_ns) = max(reading.signals.spans.items())
    found, start_s = Laps(), 0.0
    for logged in timing.laps:
        found.laps.append(
            Lap(
                lap=logged.lap,
                episode=episode,
                start_ns=end_ns,
                end_ns=end_ns,
                start_s=round(start_s, _DIGITS),
                time_s=round(logged.time_s, _DIGITS),
                kind="flying" if logged.lap else "out",
            )
        )
        start_s += logged.time_s
    if flying := [lap for lap in found.laps if lap.kind == "flying"]:
        best = min(flying, key=lambda lap: lap.time_s)
        best.best, found.best = True, Figure(best.time_s)
    found.notes.append("the lap times are its file's list: its rows hold no crossing of the line.")
    return found


def check_sectors(sectors: int | None) -> None:
    if sectors is not None and not 1 <= sectors <= MAX_SECTORS:
        raise UsageError(f"a lap cannot have {sectors} sectors.", f"Give 1 to {MAX_SECTORS}.")


def _cut(stints: Sequence[Stint], timing: LapTiming, notes: list[str]) -> list[Cut]:
    start, finish = (
        Line.of_logger(line) if line else None for line in (timing.start, timing.finish)
    )
    logged_s = {lap.lap: lap.time_s for lap in timing.laps}
    cuts = [cut for stint in stints for cut in cut_by_count(stint, logged_s, start)]
    if start and (finish or not cuts):
        cuts = [cut for stint in stints for cut in cut_at_line(stint, start, finish)] or cuts
    if cuts:
        return cuts
    for stint in sorted(stints, key=lambda stint: -stint.duration_s):
        if line := line_from_path(stint):
            notes.append(
                "the run has no start line, so laps are timed where its path repeats, at "
                f"x={line.middle.real:.0f},y={line.middle.imag:.0f}. --start-line gives another."
            )
            return [cut for stint in stints for cut in cut_at_line(stint, line)]
    return []


def _cut_at_given(stints: Sequence[Stint], line: Line, notes: list[str]) -> list[Cut]:
    if cuts := [cut for stint in stints for cut in cut_at_line(stint, line)]:
        return cuts
    paths = [path for stint in stints if (path := stint.path_from(line))]
    if not paths:
        lacking = "latitude and longitude" if line.geographic else "x and y"
        notes.append(f"no laps: the start line is in {lacking}, which the run does not have.")
        return []
    nearest_m = min(distances_to_steps(path.points).min() for path in paths)
    if nearest_m < line.half_width_m:
        notes.append("no laps: the car never crosses the start line in that direction.")
    else:
        order = " Latitude comes first." if line.geographic else ""
        notes.append(f"no laps: the car stays {nearest_m:,.0f} m from the start line.{order}")
    return []


def _compare(found: Laps, timing: LapTiming, sectors: int | None, curves: bool) -> None:
    """Mark the best lap, and add what is measured against it."""
    usual_m = usual_length(found.cuts)
    pairs = [(lap, cut) for lap, cut in zip(found.laps, found.cuts, strict=True) if cut.sure]
    pairs = [(lap, cut) for lap, cut in pairs if is_regular(cut, usual_m)]
    whole = [(lap, cut) for lap, cut in pairs if cut.whole]
    if not whole:
        return
    whole.sort(key=lambda pair: (pair[0].kind != "flying", pair[0].time_s))
    best, reference = whole[0]
    best.best = best.kind == "flying"
    if best.best:
        logged = any(round(lap.time_s, _DIGITS) == best.time_s for lap in timing.laps)
        by_beacon = logged and reference.stint.path is None
        found.best = Figure(best.time_s, None if by_beacon else _resolution_s(reference.stint))
    if not reference.metres:
        return
    splits_m = _splits(reference, timing, sectors)
    stations = np.union1d(stations_of(reference), splits_m)
    edges = [0, *stations.searchsorted(splits_m), -1]
    for lap, cut in pairs:
        spans = np.diff(times_at(cut, reference, stations, as_logged=True)[edges]).round(_DIGITS)
        lap.sectors_s = [None if np.isnan(seconds) else seconds for seconds in spans.tolist()]
    if curves:
        drawn = [(lap, cut) for lap, cut in whole[:MAX_LAPS] if lap.kind == best.kind]
        found.curves = lap_curves({f"Lap {lap.lap}": cut for lap, cut in drawn}, splits_m)


def _resolution_s(stint: Stint) -> float | None:
    """None for beacons, which have no samples between the crossings."""
    timed_by = stint.path or stint.samples(stint.signals.series.get("lap"))
    step_s = float(np.median(np.diff(timed_by.seconds))) if timed_by else np.inf
    return round(step_s, _DIGITS) if step_s <= MAX_FIX_STEP_S else None


def _splits(reference: Cut, timing: LapTiming, sectors: int | None) -> Floats:
    """The distances along the reference at which its sectors meet."""
    stint = reference.stint
    if sectors is None and timing.splits and stint.distance is not None:
        passes = (stint.crossings(Line.of_logger(split)) for split in timing.splits)
        inside = ([t for t in ts if reference.start_s < t < reference.end_s] for ts in passes)
        if times := [ts[0] for ts in inside if ts]:
            start_m = stint.distance.at(reference.start_s)
            return np.unique(stint.distance.at(np.array(times)) - start_m)
    return np.linspace(0, reference.metres or 0, (sectors or _DEFAULT_SECTORS) + 1)[1:-1]
