"""A split's labelled frames, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from simlog.logger.dataset.frame_cache import Pixels
from simlog.logger.dataset.loading import Dataset
from simlog.schemas.errors import SimlogError
from simlog.trainers.driving.controls import DEGREES_PER_UNIT
from simlog.trainers.driving.view import View
from simlog.trainers.seen import KEYS

AHEAD_S = (0.5, 1.0, 2.0)
"""`driver` also learns how steering and speed go on, which makes it look down the road."""

Floats = NDArray[np.float32]


class Pictures(Protocol):
    def __getitem__(self, rows: NDArray[Any], /) -> Pixels: ...


@dataclass(frozen=True)
class Examples:
    """Every array has a row for each row of the split. Only `rows` are to be used."""

    pictures: Pictures
    table: pl.DataFrame
    """The `KEYS` and the tags."""
    speed: Floats
    controls: Floats
    ahead: Floats
    """Steering at each of `AHEAD_S`, then the gain of speed by each."""
    rows: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, count: int | None, seed: int = 0) -> "Examples":
        if count is None or count >= len(self):
            return self
        chosen = np.random.default_rng(seed).permutation(self.rows)[:count]
        return replace(self, rows=np.sort(chosen))


def read_examples(
    dataset: Dataset, split: str, view: View, inputs: Sequence[str], outputs: Sequence[str]
) -> Examples:
    """`inputs` are the frame and any speed; `outputs` are steering, throttle and any brake."""
    if missing := [name for name in (*inputs, *outputs) if name not in dataset.channels]:
        raise SimlogError(
            f"{dataset.folder} has no {' or '.join(missing)}, which the model needs.",
            f"Build it with --channels {','.join([*inputs, *outputs])}.",
        )
    tags = [name for name in dataset.scan(split).collect_schema() if name.startswith("tag.")]
    table = dataset.read(split, [*KEYS, *tags, *inputs[1:], *outputs])
    values = np.zeros((len(table), 4), np.float32)
    for place, name in (*enumerate(outputs), *enumerate(inputs[1:], 3)):
        values[:, place] = table[name].cast(pl.Float32).to_numpy()
    values[:, 0] *= DEGREES_PER_UNIT[outputs[0]]
    values[:, 1:3] = values[:, 1:3].clip(0, 1)
    steering, speed = values[:, 0], values[:, 3]

    stretch = np.cumsum(~dataset.follows(table))
    steps = np.round(np.multiply(AHEAD_S, dataset.manifest.rate_hz)).astype(int)
    later = np.arange(len(table))[:, None] + steps
    known = later < len(table)
    later[~known] = 0
    known &= stretch[later] == stretch[:, None]
    ahead = np.hstack([steering[later], speed[later] - speed[:, None]])
    ahead[~np.tile(known, 2)] = np.nan
    return Examples(
        pictures=view.frames(dataset, split),
        table=table.select(*KEYS, *tags),
        speed=speed,
        controls=values[:, :3],
        ahead=ahead,
        rows=np.flatnonzero(np.isfinite(values).all(1)),
    )
