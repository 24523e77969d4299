"""A frame's preprocessing, which training, driving and the ONNX file share."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, model_validator

from simlog.logger.compiling import compiled
from simlog.logger.dataset.frame_cache import Pixels, decode
from simlog.schemas.stored import Stored

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in Pillow.
MAX_SIDE = 8192
_DETAIL_FLOOR = 0.05  # Of the mean detail, added to each row so that static ones get cells too.
_EDGE_WIDENING = 2  # An outermost column is wider than a middle one by this many times its width.

_Arrays = tuple[NDArray[Any], ...]
_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
_Resized = Annotated[int, Field(ge=1, le=512)]


class View(Stored):
    """A frame is resized to `size`, then averaged over the cells between `rows` and `columns`."""

    camera: tuple[_Side, _Side]
    """The width and height of the frames that the model trained on."""
    size: tuple[_Resized, _Resized]
    gray: bool = False
    rows: list[int] | None = None
    columns: list[int] | None = None

    @model_validator(mode="after")
    def _check_edges(self) -> "View":
        if self.rows is not None or self.columns is not None:
            for edges, end in zip((self.columns, self.rows), self.size, strict=True):
                rising = min(np.diff(edges or []), default=0) > 0
                if not (edges and rising and edges[0] >= 0 and edges[-1] <= end):
                    raise ValueError("the cells' edges must rise, and lie inside the picture.")
        return self

    @property
    def shape(self) -> tuple[int, int, int]:
        """Height, width and colours of the model's input."""
        colours = 1 if self.gray else 3
        if self.rows and self.columns:
            return len(self.rows) - 1, len(self.columns) - 1, colours
        return self.size[1], self.size[0], colours

    def __call__(self, frame: bytes | Pixels) -> Pixels:
        """The model's input, from an encoded picture or from RGB pixels."""
        if not (self.rows and self.columns):
            return decode(frame, self.size, self.gray)
        # Resizing a large frame would take longer than the network, so it is fused with pooling.
        if isinstance(frame, bytes) or self.gray or not self._can_fuse_resize(*frame.shape[:2]):
            frame = decode(frame, self.size, self.gray)
        down = _banded_matrix(frame.shape[0], self.size[1], tuple(self.rows))
        across = _banded_matrix(frame.shape[1], self.size[0], tuple(self.columns))
        pixels = np.ascontiguousarray(frame).view()
        pixels.flags.writeable = False  # So that numba compiles for one type.
        cells: Pixels = _average(pixels, *down, *across)
        return cells

    def _can_fuse_resize(self, height: int, width: int) -> bool:
        return self.size[0] < width <= MAX_SIDE and height <= MAX_SIDE

    def matrices(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """`down @ frame @ across.T` is the input, up to rounding, for a frame of the camera."""
        pairs = map(_pooling_matrix, self.camera, self.size, (self.columns, self.rows))
        across, down = (np.asarray(sums / counts[:, None], np.float32) for sums, counts in pairs)
        return down, across


def _pooling_matrix(length: int, resized: int, edges: Sequence[int] | None) -> _Arrays:
    """The matrix that resizes a line and sums each cell, and each cell's number of pixels."""
    edges = edges or range(resized + 1)
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    matrix = np.array(identity.resize((length, resized), Image.Resampling.BILINEAR))
    return np.add.reduceat(matrix[: edges[-1]], edges[:-1]), np.diff(edges)


@lru_cache(16)
def _banded_matrix(length: int, resized: int, edges: tuple[int, ...]) -> _Arrays:
    """`_pooling_matrix`, and for each cell: where its weights start and stop, and its pixels."""
    sums, counts = _pooling_matrix(length, resized, edges)
    used = sums > 0
    return sums, np.column_stack([used.argmax(1), length - used[:, ::-1].argmax(1), counts])


@compiled()
def _average(pixels: Any, down: Any, rows: Any, across: Any, columns: Any) -> Any:
    height, width, colours = pixels.shape
    lines = pixels.reshape(height, width * colours)
    cells = np.empty((len(rows), len(columns), colours), np.uint8)
    sums = np.empty(width * colours, np.float32)
    for i in range(len(rows)):
        top, bottom, cell_height = rows[i, 0], rows[i, 1], rows[i, 2]
        sums[:] = 0
        for row in range(top, bottom):
            line, weight = lines[row], down[i, row]
            for k in range(len(sums)):
                sums[k] += weight * np.float32(line[k])
        for j in range(len(columns)):
            left, right, cell_width = columns[j, 0], columns[j, 1], columns[j, 2]
            share = 1 / (cell_height * cell_width)
            for colour in range(colours):
                total = np.float32(0)
                for column in range(left, right):
                    x = np.uint64(column)  # Unsigned, so that numba tests for no negative index.
                    total += across[j, x] * sums[x * np.uint64(colours) + np.uint64(colour)]
                cells[i, j, colour] = int(total * share + 0.5)
    return cells


def cell_edges(weights: NDArray[Any], count: int) -> list[int]:
    """Edges of `count` cells of whole pixels, each with about the same share of the weights."""
    share = weights / weights.sum() * count
    for _ in range(count):  # A pixel holds at most one cell: redistribute the excess.
        full = share >= 1
        if full.all() or share.max() <= 1:
            break
        share = np.where(full, 1, share * (count - full.sum()) / share[~full].sum())
    steps = np.arange(count + 1)
    edges = np.interp(steps, np.append(0, share.cumsum()), np.arange(len(share) + 1))
    slack = np.clip(np.round(edges).astype(int) - steps, 0, len(share) - count)
    return list(map(int, np.maximum.accumulate(slack) + steps))


def foveated_view(sample: Pixels, camera: tuple[int, int], width: int, height: int) -> View:
    """A view whose cells are smallest where a sample of frames has detail that changes.

    A far corner is a few rows at the horizon, while sky and bonnet never change. Columns are
    finest in the middle, and symmetric, so that a mirrored input is that of the mirrored frame.
    """
    gray = sample.astype(np.float32) @ np.array(LUMA, np.float32)
    detail = np.abs(np.gradient(gray - gray.mean(0), axis=1)).mean((0, 2)) ** 2
    rows = cell_edges(detail + _DETAIL_FLOOR * detail.mean() + 1e-6, height)
    middle = sample.shape[2] // 2
    half = np.array(cell_edges(1 / (1 + _EDGE_WIDENING * np.linspace(0, 1, middle)), width // 2))
    columns = [*map(int, middle - half[:0:-1]), *map(int, middle + half)]
    return View(camera=camera, size=(sample.shape[2], sample.shape[1]), rows=rows, columns=columns)
