"""Grouping the copies of each drive, so that no drive is in two splits."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from simlog.logger.dataset import copies, near_copies
from simlog.logger.dataset.copies import DriveSignature, same_values
from simlog.logger.dataset.splits import SplitUnit
from simlog.logger.runs.run import Run
from simlog.logger.signals.series import read_signals
from simlog.logger.signals.timeline import Series
from simlog.schemas.errors import DamagedRunError
from simlog.schemas.recipe import Recipe
from simlog.schemas.tags import tag_key


class _UnionFind:
    """Disjoint sets of indices, each with its lowest as the root. scipy's is slow to import."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def find(self, index: int) -> int:
        while self._parents[index] != index:
            self._parents[index] = index = self._parents[self._parents[index]]
        return index

    def union(self, a: int, b: int) -> None:
        low, high = sorted((self.find(a), self.find(b)))
        self._parents[high] = low

    def __len__(self) -> int:
        return sum(index == parent for index, parent in enumerate(self._parents))


def group_copies(units: Sequence[SplitUnit], recipe: Recipe) -> list[list[SplitUnit]]:
    """The units in groups, each of which holds the copies of one drive."""

    @lru_cache(2)
    def channels(run: Run) -> dict[str, Series]:
        """All of them, since two runs may differ only in one that the dataset does not use."""
        try:
            return read_signals(run.reader.copy()).series
        except DamagedRunError:
            return {}

    @lru_cache(1024)
    def signature(index: int) -> DriveSignature:
        part = units[index].part
        if series := channels(units[index].run):
            return DriveSignature.of(series, part.scope)
        return DriveSignature(part.sketch, synthetic=False)

    def is_exact_copy(a: int, b: int, any_time: bool) -> bool:
        """Synthetic drives must also have equal tags, and unless `any_time`, overlap in time."""
        if not same_values(units[a].part.sketch, units[b].part.sketch):
            return False
        first, second = signature(a), signature(b)
        if first.synthetic and second.synthetic:
            separate = not (any_time or first.overlaps(second))
            if separate or _differing_tags(units[a], units[b]):
                return False
        return same_values(first.sketch, second.sketch)

    def exact_groups(any_time: bool) -> _UnionFind:
        groups = _UnionFind(len(units))
        for a, b in pairs:
            if groups.find(a) != groups.find(b) and is_exact_copy(a, b, any_time):
                groups.union(a, b)
        return groups

    pairs = copies.candidate_pairs([unit.part.sketch for unit in units])
    groups, needed = exact_groups(any_time=True), len(recipe.split.shares())
    if len(groups) < needed and len(finer := exact_groups(any_time=False)) >= needed:
        groups = finer
    for a, b, here, there in _near_copy_candidates(units):
        if groups.find(a) == groups.find(b) or _known_separate(units[a], units[b], recipe):
            continue
        same = near_copies.same_shape(channels(units[a].run), channels(units[b].run), here, there)
        if same and not (signature(a).synthetic and signature(b).synthetic):
            groups.union(a, b)

    grouped: dict[int, list[SplitUnit]] = {}
    for index, unit in enumerate(units):
        root = groups.find(index)
        grouped.setdefault(root, []).append(unit)
        unit.copy_of = None if root == index else units[root].key
    return list(grouped.values())


def _near_copy_candidates(units: Sequence[SplitUnit]) -> Iterator[near_copies.Candidate]:
    if "frame" in units[0].prepared.channels:
        return  # Two laps of a scripted driver have similar signals, and yet other frames.
    parts = [unit.part for unit in units]
    yield from near_copies.candidate_pairs([part.landmarks for part in parts])
    short = {i: p.span for i, p in enumerate(parts) if len(p.landmarks) < near_copies.FEW_LANDMARKS}
    yield from near_copies.simultaneous_pairs(short)


def _differing_tags(a: SplitUnit, b: SplitUnit) -> set[str]:
    shared = a.tags.keys() & b.tags.keys()
    return {name for name in shared if tag_key(a.tags[name]) != tag_key(b.tags[name])}


def _known_separate(a: SplitUnit, b: SplitUnit, recipe: Recipe) -> bool:
    """Whether two units were driven separately, however similar a scripted driver made them."""
    split = recipe.split
    held_out = {name for matches in split.hold_out.values() for match in matches for name in match}
    split_tags_differ = _differing_tags(a, b) & {*held_out, *split.stratify, split.tag}
    both_swept = a.run.manifest.cell and b.run.manifest.cell
    return bool(a.run is b.run or both_swept or split_tags_differ)
