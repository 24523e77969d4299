"""A run's resampled rows, and the parts of them that are split as a whole."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import compress, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simlog.logger.dataset.cuts import Stretch
from simlog.logger.signals.fields import Floats, Ints
from simlog.logger.signals.resample import Aligned
from simlog.logger.signals.timeline import Timeline
from simlog.schemas.recipe import Recipe
from simlog.schemas.tags import TagValue

Mask = NDArray[np.bool_]

_STATISTICS: dict[str, Callable[[Floats], float]] = {
    "median": np.median,
    "mean": np.mean,
    "min": np.min,
    "max": np.max,
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
}


@dataclass
class ResampledRows:
    """A run's resampled rows. Large, so they are spooled until the split is known."""

    moments: Timeline
    channels: list[str]
    values: Floats | Path
    """Channels by rows, NaN where missing. A long run's are in a file, row after row."""
    missing: dict[str, Mask]
    """For each channel that lacks any value, the rows that do."""
    kept: Mask

    @staticmethod
    def gathered(
        pieces: Iterable[Aligned], channels: list[str], file: Path | None
    ) -> "ResampledRows":
        """The pieces' values go to `file`, if one is given."""
        lines, blocks, holes = [], [], []
        with nullcontext() if file is None else file.open("wb") as opened:
            for aligned in pieces:
                values = np.array([aligned.values[name] for name in channels])
                lines.append(aligned.moments)
                finite = np.isfinite(values)
                holes.append({channels[i]: ~finite[i] for i in np.flatnonzero(~finite.all(axis=1))})
                if opened is None:
                    blocks.append(values)
                else:
                    opened.write(np.ascontiguousarray(values.T).data)
        missing = {
            name: np.concatenate(
                [
                    own.get(name, np.zeros(len(line), bool))
                    for own, line in zip(holes, lines, strict=True)
                ]
            )
            for name in channels
            if any(name in own for own in holes)
        }
        moments = Timeline.joined(lines)
        stored = file or (blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1))
        return ResampledRows(moments, channels, stored, missing, np.ones(len(moments), bool))

    @property
    def bytes_in_memory(self) -> int:
        values = 0 if isinstance(self.values, Path) else self.values.nbytes
        return values + 2 * self.moments.time.nbytes  # With time and episode.

    def read(self, names: list[str], rows: Ints | slice) -> Floats:
        """A copy of these channels by these rows."""
        values = self.values
        if isinstance(values, Path):  # Its pages leave memory with the map.
            values = np.memmap(values, np.float64, "r").reshape(-1, len(self.channels)).T
        return np.array([values[self.channels.index(name), rows] for name in names])

    def has(self, name: str, rows: Ints | slice = slice(None)) -> Mask:
        """Whether each of these rows has a value of one of its channels."""
        return ~self.missing.get(name, np.broadcast_to(False, len(self.kept)))[rows]

    def has_all(self, names: Collection[str]) -> Mask:
        complete = np.ones(len(self.kept), bool)
        for name in self.missing.keys() & names:
            complete &= ~self.missing[name]
        return complete

    def drop(self, where: Mask, cause: str, dropped: dict[str, int]) -> None:
        """Drop these rows, and count in `dropped` those that nothing has dropped before."""
        if count := int(np.count_nonzero(self.kept & where)):
            dropped[cause] = dropped.get(cause, 0) + count
            self.kept = self.kept & ~where


@dataclass
class RunPart:
    """What is split as a whole: a run, or one episode, lap or maneuver of it."""

    episode: int | None
    lap: int | None
    rows: slice
    measured: dict[str, float]
    """The statistic behind each tag that comes from a channel, before any row is dropped."""
    patterns: Counter[frozenset[str]] = field(default_factory=Counter)
    """How many of its kept rows lack each set of channels."""
    maneuver: int | None = None
    tags: dict[str, TagValue] = field(default_factory=dict)
    """Those of its lap or maneuver, where the recipe cuts."""

    def count(self, rows: ResampledRows) -> None:
        self.patterns, kept = Counter(), rows.kept[self.rows]
        if not (total := int(np.count_nonzero(kept))):
            return
        if not rows.missing:
            self.patterns[frozenset()] = total
            return
        missing = np.array([lacks[self.rows][kept] for lacks in rows.missing.values()])
        # Rows mostly lack what the one before them lacks, so each such stretch is counted at once.
        firsts = np.append(0, np.flatnonzero((missing[:, 1:] != missing[:, :-1]).any(axis=0)) + 1)
        lengths: Counter[bytes] = Counter()
        for first, length in zip(firsts, np.diff(firsts, append=total).tolist(), strict=True):
            lengths[missing[:, first].tobytes()] += length
        for lacking, length in lengths.items():
            self.patterns[frozenset(compress(rows.missing, lacking))] = length


def cut_into_parts(aligned: Aligned, rows: ResampledRows, recipe: Recipe) -> list[RunPart]:
    """The parts that have a kept row."""
    parts = []
    for episode, lap, span in _spans(aligned, recipe):
        if rows.kept[span].any():
            parts.append(RunPart(episode, lap, span, _tag_statistics(aligned, span, recipe)))
            parts[-1].count(rows)
    return parts


def cut_into_stretches(
    aligned: Aligned,
    rows: ResampledRows,
    recipe: Recipe,
    stretches: list[Stretch],
    dropped: dict[str, int],
) -> list[RunPart]:
    """A part for each lap or maneuver that has a kept row. The rows between them are dropped."""
    parts, outside = [], np.ones(len(rows.kept), bool)
    for stretch in stretches:
        episode, start, end = stretch.span
        span = aligned.moments.rows_between(episode, start, end - 1)
        outside[span] = False
        if rows.kept[span].any():
            numbers = (stretch.number, None) if recipe.cut == "laps" else (None, stretch.number)
            measured = _tag_statistics(aligned, span, recipe)
            parts.append(
                RunPart(episode, numbers[0], span, measured, Counter(), numbers[1], stretch.tags)
            )
            parts[-1].count(rows)
    rows.drop(outside, "cut", dropped)
    return parts


def _spans(aligned: Aligned, recipe: Recipe) -> Iterator[tuple[int | None, int | None, slice]]:
    """Each part's episode, lap and rows. In a run without laps, an episode counts as one."""
    if recipe.piece == "run":
        yield None, None, slice(0, len(aligned.moments))
        return
    for episode, rows in aligned.moments.episodes.items():
        if recipe.piece != "lap" or "lap" not in aligned.values:
            yield episode, None, rows
            continue
        # A lap count that flickers at the finish line, or is still missing, starts no new lap.
        laps = np.maximum.accumulate(np.nan_to_num(aligned.values["lap"][rows], nan=-1))
        firsts = np.flatnonzero(np.diff(laps, prepend=-np.inf))
        edges = [*(rows.start + firsts).tolist(), rows.stop]
        for lap, (start, stop) in zip(laps[firsts], pairwise(edges), strict=True):
            yield episode, int(lap), slice(start, stop)


def _tag_statistics(aligned: Aligned, rows: slice, recipe: Recipe) -> dict[str, float]:
    measured = {}
    for name, rule in recipe.tags.items():
        if rule.channel is not None:
            values = aligned.values[rule.channel][rows]
            if len(values := values[np.isfinite(values)]):
                measured[name] = float(_STATISTICS[rule.statistic](values))
    return measured
