"""Grouping the copies of each drive, so that no drive is in two splits."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from simlog.logger.dataset import copies, near_copies
from simlog.logger.dataset.copies import Drive, same_values
from simlog.logger.dataset.splits import Unit
from simlog.logger.runs.run import Run
from simlog.logger.signals.series import read_signals
from simlog.logger.signals.timeline import Series
from simlog.schemas.errors import DamagedRunError
from simlog.schemas.recipe import Recipe
from simlog.schemas.tags import tag_key


class _Groups:
    """Disjoint sets of indices, each known by its lowest."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def root(self, index: int) -> int:
        while self._parents[index] != index:
            self._parents[index] = index = self._parents[self._parents[index]]
        return index

    def join(self, a: int, b: int) -> None:
        low, high = sorted((self.root(a), self.root(b)))
        self._parents[high] = low

    def __len__(self) -> int:
        return sum(index == parent for index, parent in enumerate(self._parents))


def group_copies(units: Sequence[Unit], recipe: Recipe) -> list[list[Unit]]:
    """The units in groups, each of which holds the copies of one drive."""

    @lru_cache(2)
    def channels(run: Run) -> dict[str, Series]:
        """All of them, since two runs may differ only in one that the dataset does not use."""
        try:
            return read_signals(run.reader.copy()).series
        except DamagedRunError:
            return {}

    @lru_cache(1024)
    def whole(index: int) -> Drive:
        piece, series = units[index].piece, channels(units[index].run)
        return Drive.of(series, piece.scope) if series else Drive(piece.sketch, False, (0, 0))

    def equal(a: int, b: int, any_time: bool) -> bool:
        if not same_values(units[a].piece.sketch, units[b].piece.sketch):
            return False
        one, other = whole(a), whole(b)
        if one.formula and other.formula:
            apart = not (any_time or one.overlaps(other))
            if apart or _differing_tags(units[a], units[b]):
                return False
        return same_values(one.sketch, other.sketch)

    def exact(any_time: bool) -> _Groups:
        groups = _Groups(len(units))
        for a, b in pairs:
            if groups.root(a) != groups.root(b) and equal(a, b, any_time):
                groups.join(a, b)
        return groups

    pairs = copies.suspects([unit.piece.sketch for unit in units])
    groups, needed = exact(any_time=True), len(recipe.split.shares())
    if len(groups) < needed and len(apart := exact(any_time=False)) >= needed:
        groups = apart
    marks = [unit.piece.landmarks for unit in units]
    brief = {i: unit.piece.span for i, unit in enumerate(units) if len(marks[i]) < near_copies.FEW}
    alike_pairs = chain(near_copies.suspects(marks), near_copies.simultaneous(brief))
    # Pictures tell two laps apart that a scripted driver steered alike.
    for a, b, here, there in () if "frame" in units[0].prepared.channels else alike_pairs:
        if groups.root(a) == groups.root(b) or _known_apart(units[a], units[b], recipe):
            continue
        alike = near_copies.resemble(channels(units[a].run), channels(units[b].run), here, there)
        if alike and not (whole(a).formula and whole(b).formula):
            groups.join(a, b)

    grouped: dict[int, list[Unit]] = {}
    for index, unit in enumerate(units):
        root = groups.root(index)
        grouped.setdefault(root, []).append(unit)
        unit.copy_of = None if root == index else units[root].key
    return list(grouped.values())


def _differing_tags(one: Unit, other: Unit) -> set[str]:
    shared = one.tags.keys() & other.tags.keys()
    return {name for name in shared if tag_key(one.tags[name]) != tag_key(other.tags[name])}


def _known_apart(one: Unit, other: Unit, recipe: Recipe) -> bool:
    """Whether two were driven separately, however much alike a scripted driver made them."""
    split = recipe.split
    conditions = {name for matches in split.hold_out.values() for each in matches for name in each}
    told = _differing_tags(one, other) & {*conditions, *split.stratify, split.tag}
    swept = one.run.manifest.cell and other.run.manifest.cell
    return bool(one.run is other.run or swept or told)
