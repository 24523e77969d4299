"""What a plot of one episode shows, on an axis of seconds or metres from its start."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simlog.logger.check.runs import findings
from simlog.logger.signals.fields import Floats, Ints, bindings
from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import SimlogError
from simlog.viewer.browse.loader import DISTANCE, Traces

_PATH_POINTS = 3000
_MOST_SPANS = 500
_LAG_NS = 10**9


class Plot:
    """`by` is `time` or `distance`. `names` are read together, which saves a pass."""

    def __init__(
        self, traces: Traces, episode: int | None, by: str = "time", names: Sequence[str] = ()
    ) -> None:
        self._traces = traces
        self._shown = traces.load(names)
        run = traces.reader.manifest.id
        if not traces.spans:
            remedy = "" if traces.reader.live else f"Name its time with `simlog map {run} FILE`."
            raise SimlogError(f"run {run} has no rows with a time yet.", remedy)
        # A recording is followed in its newest episode.
        default = (max if traces.reader.live else min)(traces.spans)
        self.episode = episode if episode is not None and episode in traces.spans else default
        self.origin, self._end = traces.spans[self.episode]
        self._ruler: tuple[Ints, Floats] | None = None
        if by == DISTANCE:
            distance = traces.load([DISTANCE]).get(DISTANCE)
            first, stop = distance.moments.rows(self.episode) if distance else (0, 0)
            if distance is None or stop - first < 2:
                raise SimlogError(
                    f"run {run} has no speed or position to measure distance by.", "Plot by time."
                )
            self._ruler = distance.moments.time[first:stop], distance.values[first:stop]
        self.length = float(self.places([self._end])[0])

    def places(self, times: ArrayLike) -> Floats:
        """Where moments lie on the axis."""
        moments = np.asarray(times, np.int64)
        if self._ruler is None:
            return (moments - self.origin) / 1e9
        return _along(moments, *self._ruler, 0.0)

    def times(self, places: ArrayLike) -> Ints:
        asked = np.clip(np.asarray(places, np.float64), -1e9, 1e9)
        if self._ruler is None:
            return self.origin + np.rint(asked * 1e9).astype(np.int64)
        time, driven = self._ruler
        since: Ints = np.rint(_along(asked, driven, time, time[0])).astype(np.int64)
        return np.asarray(time[0] + since)

    def window(self, start: float | None, end: float | None) -> tuple[float, float]:
        """A negative start with no end means the last so many seconds or metres."""
        if end is None and start is not None and start < 0:
            return max(0.0, self.length + start), self.length
        start = start or 0.0
        return start, max(start, self.length if end is None else end)

    def lines(self, start: float | None, end: float | None, width: int) -> dict[str, Any]:
        """Each name reduced to `width` columns, and the gaps and marks among them."""
        start, end = self.window(start, end)
        edges = np.minimum(self.times(np.linspace(start, end, width + 1)), self._end)
        lines = {}
        for name, trace in self._shown.items():
            times, values = trace.reduced(self.episode, edges)
            lines[name] = {"x": self.places(times), "y": values, "held": trace.held}
        marks = [
            {"number": number, "span": self.places([m.start_ns, m.end_ns]), "reason": m.reason}
            for number, m in enumerate(self._traces.reader.manifest.marks, 1)
            if m.episode == self.episode
        ]
        return {
            "episode": self.episode,
            "episodes": list(self._traces.spans),
            "length": self.length,
            "window": [start, end],
            "lines": lines,
            "problems": dict(self._traces.problems),
            "gaps": self._gaps(int(edges[0]), int(edges[-1])),
            "marks": marks,
        }

    def _gaps(self, start: int, end: int) -> list[dict[str, Any]]:
        """The longest gaps of each stream that is sampled, or is known to have lost messages."""
        reader = self._traces.reader
        bound = bindings(reader)
        settings = {b.stream for b in bound} - {
            b.stream for b in bound if CHANNELS[b.name].resample != "hold"
        }
        lines = {t.moments.name: t.moments for t in self._shown.values()} | self._traces.lines
        found = []
        for stream, info in reader.manifest.streams.items():
            if (line := lines.get(f"{stream}:")) and (info.lost or stream not in settings):
                rows = line.gaps_in(*line.around(self.episode, start, end))
                lengths = line.time[rows + 1] - line.time[rows]
                shown = np.sort(rows[np.argsort(lengths)[-_MOST_SPANS:]])
                spans = self.places(line.time[np.stack([shown, shown + 1], axis=1)].ravel())
                if len(rows):
                    found.append(
                        {"stream": stream, "count": len(rows), "spans": spans.reshape(-1, 2)}
                    )
        return found

    def paths(self, start: float | None, end: float | None) -> dict[str, Any]:
        """The whole track, the part of it in the window, and the window's g-g points."""
        traces = self._traces.load(["x", "y", "ax", "ay"])
        first, last = self.times(self.window(start, end)).tolist()

        def sampled(pair: tuple[str, str], times: Ints) -> dict[str, Floats] | None:
            if not traces.keys() >= set(pair):
                return None
            across, up = (traces[name].at(self.episode, times) for name in pair)
            return {"at": self.places(times), "x": across, "y": up}

        def spread(low: int, high: int) -> Ints:
            return low + np.linspace(0, high - low, _PATH_POINTS).astype(np.int64)

        peaks = [
            traces[name].peak_times(self.episode, first, last, 50)
            for name in traces.keys() & {"ax", "ay"}
        ]
        return {
            "track": sampled(("x", "y"), spread(self.origin, self._end)),
            "window": sampled(("x", "y"), spread(first, last)),
            "gg": sampled(("ay", "ax"), np.concatenate([spread(first, last), *peaks])),
        }

    def moment(self, time: int, step: int = 0) -> dict[str, Any]:
        """The values at a moment, or `step` frames on: samples, where there is no frame."""
        lead = self._shown.get("frame") or next(iter(self._shown.values()), None)
        first, stop = lead.moments.rows(self.episode) if lead else (0, 0)
        if lead and step and first < stop:
            here = int(lead.nearest(self.episode, np.array([time]))[0])
            if here < 0:
                here = first + int(lead.moments.time[first:stop].searchsorted(time)) - (step > 0)
            time = int(lead.moments.time[np.clip(here + step, first, stop - 1)])
        if self._traces.reader.live:
            time = min(time, self._settled())
        times = np.array([time])
        return {
            "at": float(self.places(times)[0]),
            "seconds": (time - self.origin) / 1e9,
            "values": {n: float(t.at(self.episode, times)[0]) for n, t in self._shown.items()},
        }

    def _settled(self) -> int:
        """The newest moment that every stream of a recording has reached, but a silent one."""
        lines = (trace.moments for trace in self._shown.values() if not trace.held)
        ends = [int(line.time[stop - 1]) for line in lines if (stop := line.rows(self.episode)[1])]
        return min((end for end in ends if self._end - end < _LAG_NS), default=self._end)

    def findings(self) -> list[dict[str, Any]]:
        """What `simlog check` finds, with the stretches that lie in this episode."""
        listed = []
        for finding in findings(self._traces.reader):
            spans = [span[1:] for span in finding.spans if span[0] == self.episode][:_MOST_SPANS]
            places = self.places(np.ravel(spans)).reshape(-1, 2)
            listed.append(finding.model_dump(exclude={"spans"}) | {"spans": places})
        return listed


def _along(asked: Ints | Floats, known: Ints | Floats, values: Ints | Floats, zero: Any) -> Floats:
    """`np.interp` less `zero`, without its copy of the whole arrays or its loss of nanoseconds."""
    late = np.clip(known.searchsorted(asked), 1, len(known) - 1)
    early = late - 1
    share = np.clip((asked - known[early]) / np.maximum(known[late] - known[early], 1e-12), 0, 1)
    return np.asarray(values[early] - zero + share * (values[late] - values[early]), np.float64)


def picture(traces: Traces, row: int) -> bytes:
    """The encoded image that the channel `frame` numbers so."""
    for binding in bindings(traces.reader):
        if binding.name == "frame":
            image = traces.reader.cell(binding.stream, binding.fields[0].column, row)
            if isinstance(image, bytes):
                return image
    raise SimlogError(f"run {traces.reader.manifest.id} has no frame {row}.", "Step to another.")


def speed_at_frame(traces: Traces, row: int) -> float:
    """Zero where the run does not tell."""
    found = traces.load(["frame", "speed"])
    if len(found) < 2 or not len(places := np.flatnonzero(found["frame"].values == row)):
        return 0.0
    moments = found["frame"].moments
    episode = int(moments.episodes[moments.episodes[:, 2].searchsorted(places[0], "right"), 0])
    return float(np.nan_to_num(found["speed"].at(episode, moments.time[places[:1]])[0]))
