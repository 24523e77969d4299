"""Dealing runs, episodes or stretches of time to train, validation and test."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import xxhash

from simlog.logger.dataset.prepare import Piece, Prepared
from simlog.logger.dataset.selection import Ledger, require_match, require_tag
from simlog.logger.runs.run import Run
from simlog.logger.signals.fields import Ints
from simlog.logger.signals.lowpass import reach_back
from simlog.schemas.errors import SimlogError
from simlog.schemas.recipe import Recipe, SplitName, matches
from simlog.schemas.tags import TagValue, tag_key

Shares = dict[SplitName, float]


@dataclass
class Unit:
    """A piece of a run on its way into the dataset."""

    run: Run
    prepared: Prepared
    piece: Piece
    derived: dict[str, TagValue]
    rows: int = 0
    split: SplitName | None = None
    """None means that it is cut by time."""
    copy_of: str | None = None
    tags: dict[str, TagValue] = field(init=False)

    def __post_init__(self) -> None:
        self.tags = self.run.tags | self.derived

    @property
    def key(self) -> str:
        parts = (self.run.id, self.piece.episode, self.piece.lap)
        return "/".join(str(part) for part in parts if part is not None)


def draw(seed: int, *names: str) -> int:
    """A 64-bit number that depends on these arguments alone, on any machine."""
    return xxhash.xxh3_64_intdigest("\0".join((str(seed), *names)).encode())


def assign(groups: list[list[Unit]], recipe: Recipe, ledger: Ledger) -> list[Unit]:
    """Set each unit's split, and return those that stay. A group holds the copies of a drive."""
    rules, shares = recipe.split, recipe.split.shares()
    units = [unit for group in groups for unit in group]
    for name in rules.stratify:
        require_tag("split.stratify", name, (unit.tags for unit in units))
    free = groups if rules.tag is None else _joined(groups, rules.tag, ledger)
    units = [unit for group in free for unit in group]
    for split in sorted(rules.hold_out):  # What both would take goes to test.
        conditions = rules.hold_out[split]
        for match in conditions:
            require_match(
                f"split.hold_out.{split}",
                match,
                [u.tags for u in units],
                None if recipe.strict else ledger,
            )
        held = [any(matches(m, unit.tags) for m in conditions for unit in group) for group in free]
        for group, is_held in zip(free, held, strict=True):
            _give(group, split if is_held else None)
        free = [group for group in free if group[0].split is None]

    if rules.tag is not None and 0 < len(free) < len(shares):
        raise SimlogError(
            f"split.by: {len(shares)} splits need as many values of {rules.tag}, not {len(free)}.",
            "Record more, give fewer splits a share, or split by run or lap.",
        )
    if rules.by == "time" or 0 < len(free) < len(shares):
        if rules.by != "time":
            kind = recipe.piece
            distinct = " distinct" * any(len(group) > 1 for group in free)
            ledger.notes.append(
                f"Too few{distinct} {kind}s ({len(free)}) to split by {kind}, so each is split by "
                f"time, with a guard gap of up to {rules.guard_s:g} s. Held-out scores will be "
                "optimistic."
            )
        unlike = {id(unit) for group in free for unit in _unlike_copies(group, ledger)}
        return [unit for unit in units if id(unit) not in unlike]

    def place(group: list[Unit]) -> float:
        name = group[0].key if rules.tag is None else str(tag_key(group[0].tags[rules.tag])[1])
        return draw(recipe.seed, name) / 2**64

    free.sort(key=place)
    if rules.stratify:
        free.sort(key=lambda group: [tag_key(group[0].tags.get(n, "")) for n in rules.stratify])
        names = _dealt(len(free), shares)
    else:
        names = _hashed([place(group) for group in free], shares)
    for group, split_name in zip(free, names, strict=True):
        _give(group, split_name)
    return units


def _joined(groups: list[list[Unit]], tag: str, ledger: Ledger) -> list[list[Unit]]:
    """One group for each value of a tag. Copies follow the first of them that has a value."""
    require_tag("split.by", tag, (unit.tags for group in groups for unit in group))
    joined: dict[object, list[Unit]] = {}
    for group in groups:
        group = sorted(group, key=lambda unit: tag not in unit.tags)
        if tag in group[0].tags:
            joined.setdefault(tag_key(group[0].tags[tag]), []).extend(group)
            continue
        for unit in group:
            ledger.leave_out(unit.run.id, f"it has no tag {tag} to split by", unit.piece.episode)
    return list(joined.values())


def _give(group: list[Unit], split: SplitName | None) -> None:
    for unit in group:
        unit.split = split


def _unlike_copies(group: list[Unit], ledger: Ledger) -> list[Unit]:
    """Copies that cover other stretches would be cut at other moments, so the longest stays."""
    longest = max(group, key=lambda unit: unit.rows)
    ends = longest.piece.sketch
    unlike = [
        unit
        for unit in group
        if unit.rows < longest.rows - 1
        or any(n in ends and ends[n].level != each.level for n, each in unit.piece.sketch.items())
    ]
    why = f"a partial copy of {longest.key}, or an altered one"
    for unit in unlike:
        ledger.leave_out(unit.run.id, why, unit.piece.episode)
    return unlike


def _hashed(places: Sequence[float], shares: Shares) -> list[SplitName]:
    """Each run's own hash decides, so new runs move no old one. `places` are sorted.

    Only a split that chance leaves with under half of its share takes runs from the others.
    """
    edges = np.searchsorted(places, np.cumsum(list(shares.values()))[:-1])
    counts = np.diff(edges, prepend=0, append=len(places)).astype(int)
    least = np.maximum(1, np.rint(np.array(list(shares.values())) * len(places) / 2))
    while (counts < least).any() and (counts > least).any():
        counts[np.argmax(counts - least)] -= 1
        counts[np.argmin(counts - least)] += 1
    return [name for name, count in zip(shares, counts, strict=True) for _ in range(count)]


def _dealt(count: int, shares: Shares) -> list[SplitName]:
    """Each next run goes to the split that is most behind, so any stretch keeps the shares."""
    given: Counter[SplitName] = Counter()
    names: list[SplitName] = []
    for dealt in range(1, count + 1):
        empty = [name for name in shares if not given[name]]
        choices = empty if len(empty) > count - dealt else list(shares)
        names.append(max(choices, key=lambda name: shares[name] * dealt - given[name]))
        given[names[-1]] += 1
    return names


def guard_rows(rows: int, recipe: Recipe, step_ns: float) -> int:
    """The rows to leave out between two splits in a stretch of this length.

    Rows on either side must share no sample through the low-pass or a delay. Unless the recipe
    sets the gap, a short stretch gets a shorter one, down to that floor.
    """
    guard = round(recipe.split.guard_s * 1e9 / step_ns)
    if "guard_s" not in recipe.split.model_fields_set:
        guard = min(guard, rows // 10)
    delayed = math.ceil(recipe.delay_s * 1e9 / step_ns)
    return max(guard, reach_back(recipe.lookahead) + recipe.lookahead + 1 + delayed)


def cut_by_time(rows: Ints, recipe: Recipe, step_ns: float) -> dict[SplitName, Ints]:
    """Stretches of `rows` in the order train, validation, test, with a guard gap between."""
    shares, guard = recipe.split.shares(), guard_rows(len(rows), recipe, step_ns)
    usable = len(rows) - guard * (len(shares) - 1)
    if usable < len(shares):
        return {next(iter(shares)): rows}
    edges = np.rint(np.cumsum([0, *shares.values()]) * usable).astype(int)
    return {
        name: rows[edges[index] + index * guard : edges[index + 1] + index * guard]
        for index, name in enumerate(shares)
    }
