"""What a plot of one episode or lap shows, on an axis of seconds or metres from its start."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from simlog.logger.signals.fields import Floats, Ints, bindings
from simlog.schemas.errors import RunBusyError, SimlogError
from simlog.viewer.browse.decimation import MinMaxSeries
from simlog.viewer.browse.laps import TIME_LOST, AlignedLap
from simlog.viewer.browse.loader import DISTANCE, SeriesLoader, is_held

Axis = Literal["time", "distance"]
MAX_POSITION = 1e9
"""In seconds or metres. As nanoseconds, it still fits in 64 bits."""
_PATH_POINTS = 3000
_PEAK_INTERVALS = 50
_MAX_SPANS = 500
_ROUNDING = 1e-5
"""The page rounds a position by less than this."""
_SILENT_NS = 10**9
"""A stream that is this far behind in a recording is not waited for."""


class EpisodePlot:
    """`names` are the series to show: of those that are `derived`, or else the run's own.

    They are read together, which saves a pass over the run.
    """

    def __init__(
        self,
        loader: SeriesLoader,
        episode: int | None,
        by: Axis,
        names: Sequence[str] = (),
        lap: AlignedLap | None = None,
        derived: Mapping[str, MinMaxSeries] | None = None,
    ) -> None:
        self._loader, self._is_lap = loader, lap is not None
        given = {**(derived or {}), **({TIME_LOST: lap.time_lost} if lap else {})}
        self._series = loader.load(name for name in names if name not in given)
        self._series |= {name: given[name] for name in names if name in given}
        run = loader.reader.manifest.id
        if not loader.spans:
            problem = f"run {run} has no rows with a time yet."
            if loader.reader.live:
                raise RunBusyError(problem, "They appear as they are recorded.")
            raise SimlogError(problem, f"Name its time with `simlog map {run} FILE`.")
        episode = lap.episode if lap else episode
        # A recording is followed in its newest episode.
        default = max(loader.spans) if loader.reader.live or episode == -1 else min(loader.spans)
        self.episode = episode if episode is not None and episode in loader.spans else default
        self.episode_start_ns, _ = self.start_ns, self._end_ns = loader.spans[self.episode]
        self._odometer: tuple[Ints, Floats] | None = None
        if lap:
            self.start_ns, self._end_ns = lap.time[[0, -1]].tolist()
            self._odometer = (lap.time, lap.distance) if by == "distance" else None
        elif by == "distance":
            distance = loader.load([DISTANCE]).get(DISTANCE)
            first, stop = distance.index.rows(self.episode) if distance else (0, 0)
            if distance is None or stop - first < 2:
                raise SimlogError(
                    f"run {run} has no speed or position to measure distance by.", "Plot by time."
                )
            self._odometer = distance.index.time[first:stop], distance.values[first:stop]
        self.length = float(self.positions([self._end_ns])[0])

    def covers(self, position: float) -> bool:
        return -_ROUNDING <= position <= self.length + _ROUNDING

    def _shows(self, episode: int, start_ns: int, end_ns: int) -> bool:
        """Whether a stretch lies at least partly in this episode or lap."""
        outside = self._is_lap and (end_ns < self.start_ns or start_ns > self._end_ns)
        return episode == self.episode and not outside

    def positions(self, times: ArrayLike) -> Floats:
        """Where times lie on the axis."""
        t_ns = np.asarray(times, np.int64)
        if self._odometer is None:
            return (t_ns - self.start_ns) / 1e9
        return _interpolate(t_ns, *self._odometer, 0.0)

    def times(self, positions: ArrayLike) -> Ints:
        clipped = np.clip(np.asarray(positions, np.float64), -MAX_POSITION, MAX_POSITION)
        if self._odometer is None:
            return self.start_ns + np.rint(clipped * 1e9).astype(np.int64)
        time, driven = self._odometer
        elapsed: Ints = np.rint(_interpolate(clipped, driven, time, time[0])).astype(np.int64)
        return np.asarray(time[0] + elapsed)

    def window(self, start: float | None, end: float | None) -> tuple[float, float]:
        """A negative start with no end means the last so many seconds or metres."""
        if end is None and start is not None and start < 0:
            return max(0.0, self.length + start), self.length
        start = start or 0.0
        return start, max(start, self.length if end is None else end)

    def lines(self, start: float | None, end: float | None, width: int) -> dict[str, Any]:
        """Each series decimated to `width` columns, the gaps in the window, and the marks."""
        start, end = self.window(start, end)
        edges = np.minimum(self.times(np.linspace(start, end, width + 1)), self._end_ns)
        lines = {}
        for name, series in self._series.items():
            times, values = series.decimate(self.episode, edges)
            lines[name] = {"x": self.positions(times), "y": values, "held": series.held}
        marks = [
            {
                "stored": mark.model_dump_json(),
                "span": self.positions([mark.start_ns, mark.end_ns]),
                "reason": mark.reason,
            }
            for mark in self._loader.reader.manifest.marks
            if self._shows(mark.episode, mark.start_ns, mark.end_ns)
        ]
        return {
            "episode": self.episode,
            "episodes": list(self._loader.spans),
            "length": self.length,
            "window": [start, end],
            "lines": lines,
            "problems": dict(self._loader.problems),
            "gaps": self._gaps(int(edges[0]), int(edges[-1])),
            "marks": marks,
        }

    def _gaps(self, start: int, end: int) -> list[dict[str, Any]]:
        """The longest gaps of each stream that is sampled, or is known to have lost messages."""
        reader = self._loader.reader
        bound = bindings(reader)
        sampled = {b.stream for b in bound if not is_held(b.channel)}
        held_only = {b.stream for b in bound} - sampled
        indexes = {s.index.name: s.index for s in self._series.values()} | self._loader.indexes
        gaps = []
        for stream, info in reader.manifest.streams.items():
            index = indexes.get(f"{stream}:")
            if index and (info.lost_at_least or stream not in held_only):
                rows = index.gaps_in(*index.window_rows(self.episode, start, end))
                lengths = index.time[rows + 1] - index.time[rows]
                longest = np.sort(rows[np.argsort(lengths)[-_MAX_SPANS:]])
                spans = self.positions(index.time[np.stack([longest, longest + 1], axis=1)])
                if len(rows):
                    gaps.append({"stream": stream, "count": len(rows), "spans": spans})
        return gaps

    def paths(self, start: float | None, end: float | None) -> dict[str, Any]:
        """The whole track, the part of it in the window, and the window's g-g points."""
        loaded = self._loader.load(["x", "y", "ax", "ay"])
        start, end = self.window(start, end)
        first, last = self.times([start, min(end, self.length)]).tolist()

        def sampled(pair: tuple[str, str], times: Ints) -> dict[str, Floats] | None:
            if not loaded.keys() >= set(pair):
                return None
            x, y = (loaded[name].at(self.episode, times) for name in pair)
            return {"at": self.positions(times), "x": x, "y": y}

        def evenly_spaced(low: int, high: int) -> Ints:
            return low + np.linspace(0, high - low, _PATH_POINTS).astype(np.int64)

        track = sampled(("x", "y"), evenly_spaced(self.start_ns, self._end_ns))
        if start > self.length:
            return {"track": track, "window": None, "gg": None}
        peaks = [
            loaded[name].peak_times(self.episode, first, last, _PEAK_INTERVALS)
            for name in loaded.keys() & {"ax", "ay"}
        ]
        return {
            "track": track,
            "window": sampled(("x", "y"), evenly_spaced(first, last)),
            "gg": sampled(("ay", "ax"), np.concatenate([evenly_spaced(first, last), *peaks])),
        }

    def moment(self, time: int, step: int = 0) -> dict[str, Any]:
        """The values at a time, or `step` frames later. Without frames, it steps by samples."""
        stepped = self._series.get("frame") or next(iter(self._series.values()), None)
        first, stop = stepped.index.rows(self.episode) if stepped else (0, 0)
        if stepped and step and first < stop:
            row = int(stepped.nearest(self.episode, np.array([time]))[0])
            if row < 0:  # In a gap, the first step reaches its edge.
                after = first + int(stepped.index.time[first:stop].searchsorted(time))
                row = after - 1 if step > 0 else after
            time = int(stepped.index.time[np.clip(row + step, first, stop - 1)])
            if self._is_lap:
                time = min(max(time, self.start_ns), self._end_ns)
        if self._loader.reader.live:
            time = min(time, self._common_end())
        times = np.array([time])
        return {
            "at": float(self.positions(times)[0]),
            "seconds": (time - self.start_ns) / 1e9,
            "values": {n: float(s.at(self.episode, times)[0]) for n, s in self._series.items()},
        }

    def _common_end(self) -> int:
        """The newest time that all streams of a recording have reached, apart from silent ones."""
        ends = []
        for series in self._series.values():
            _, stop = series.index.rows(self.episode)
            if stop and not series.held:
                ends.append(int(series.index.time[stop - 1]))
        return min((end for end in ends if self._end_ns - end < _SILENT_NS), default=self._end_ns)

    def findings(self) -> list[dict[str, Any]]:
        """What `simlog check` finds, with the stretches that lie in this episode or lap."""
        from simlog.logger.check.runs import findings

        reader, listed = self._loader.reader, []
        for finding in findings(reader):
            spans = [span for episode, *span in finding.spans if self._shows(episode, *span)]
            offered = finding.confirmed().fixable and not finding.follows
            listed.append(
                finding.model_dump(include={"severity", "channel", "code", "message", "waived"})
                | {
                    "key": finding.key,
                    "local": bool(finding.spans),
                    "spans": self.positions(spans[:_MAX_SPANS]).reshape(-1, 2),
                    "fix": finding.confirmed().mend if offered else None,
                    "needs_confirming": not finding.fixable,
                    "waivable": finding.severity != "note" or bool(finding.mend),
                    "own_waiver": finding.key in reader.manifest.waived,
                }
            )
        return listed


def _interpolate(x: Ints | Floats, xp: Ints | Floats, fp: Ints | Floats, zero: Any) -> Floats:
    """`np.interp(x, xp, fp) - zero`, without copying the arrays or rounding off nanoseconds."""
    right = np.clip(xp.searchsorted(x), 1, len(xp) - 1)
    left = right - 1
    share = np.clip((x - xp[left]) / np.maximum(xp[right] - xp[left], 1e-12), 0, 1)
    return np.asarray(fp[left] - zero + share * (fp[right] - fp[left]), np.float64)
