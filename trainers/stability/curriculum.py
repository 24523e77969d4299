"""Classes of driving, their orders of difficulty, and the pace at which they are added."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from simlog.logger.signals.fields import Ints
from simlog.schemas.errors import SimlogError, UsageError, suggest
from simlog.schemas.tags import TagValue, tag_key, tag_value

PAPER_TAGS = ["mu", "pace"]
MAX_CLASSES = 10_000
_PACES = {"slow": 0, "fast": 1}


def pacing(epoch: int, theta: int, classes: int) -> int:
    """How many classes an epoch, counted from 0, trains on: the paper's equation 4."""
    return min(classes, theta * (1 + epoch // theta))


@dataclass
class Classes:
    tags: list[str]
    values: list[tuple[TagValue, ...]]
    of_row: Ints

    @property
    def names(self) -> list[str]:
        return ["/".join(map(str, values)) for values in self.values]

    def rows(self, names: Sequence[str]) -> Ints:
        wanted = set(names)
        return np.flatnonzero(np.array([name in wanted for name in self.names])[self.of_row])

    def scores(self, errors: NDArray[Any]) -> dict[str, float]:
        """Each class's RMS error over both angles, easiest first: the paper's equation 3."""
        squares = np.bincount(self.of_row, np.square(errors, dtype=float).mean(axis=1))
        rms = np.sqrt(squares / np.bincount(self.of_row)).tolist()
        return dict(sorted(zip(self.names, rms, strict=True), key=lambda pair: pair[1]))

    def human_order(self, friction_first: bool) -> list[str]:
        """Easiest first: high friction and low speed, with one of the two counting for more."""
        try:
            keys = [(-float(mu), float(_PACES.get(str(pace), pace))) for mu, pace in self.values]
        except ValueError:
            raise UsageError(
                f"the human orders cannot rank classes of {', '.join(self.tags)}.",
                "Name two tags: the friction, and then the speed (a number, or slow and fast).",
            ) from None
        ranks = [key if friction_first else key[::-1] for key in keys]
        return [name for _, name in sorted(zip(ranks, self.names, strict=True))]

    def given_order(self, names: Sequence[str]) -> list[str]:
        known = {name.casefold(): name for name in self.names}
        order = ["/".join(str(tag_value(part)) for part in name.split("/")) for name in names]
        if sorted(name.casefold() for name in order) != sorted(known):
            raise UsageError(
                "order must name every class once.", f"They are: {','.join(self.names)}"
            )
        return [known[name.casefold()] for name in order]


def find_classes(rows: pl.DataFrame, tags: Sequence[str]) -> Classes:
    """One class for each combination of the tags. A run without a tag has the value `none`."""
    known = [name.removeprefix("tag.") for name in rows.columns if name.startswith("tag.")]
    for tag in tags:
        if tag not in known:
            raise SimlogError(
                f'the dataset has no tag "{tag}" to make classes from.',
                f"Name its tags with --classes. {suggest(tag, known)}",
            )
    columns = [f"tag.{tag}" for tag in dict.fromkeys(tags)]
    numbers = rows.select(pl.struct(columns).rle_id()).to_series().to_numpy()
    firsts = np.flatnonzero(np.diff(numbers.astype(np.int64), prepend=-1))
    blocks = [
        tuple("none" if value is None else tag_value(value) for value in row)
        for row in rows.select(columns)[firsts].iter_rows()
    ]
    values = sorted(set(blocks), key=lambda block: list(map(tag_key, block)))
    if len(values) > MAX_CLASSES:
        raise UsageError(
            f"{len(values):,} classes are too many; the limit is {MAX_CLASSES:,}.",
            "Name tags with fewer values in --classes.",
        )
    indices = {block: index for index, block in enumerate(values)}
    return Classes(list(tags), values, np.array([indices[block] for block in blocks])[numbers])
