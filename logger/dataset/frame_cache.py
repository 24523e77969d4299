"""Random access to a split's frames, through memory maps in the dataset's `cache/`."""

import io
import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from PIL import Image

from simlog.logger.dataset.loading import REBUILD, Dataset, open_parquet
from simlog.logger.fs.atomic import disk_errors, replacing
from simlog.logger.fs.locks import name_lock
from simlog.schemas.errors import SimlogError, UsageError

Pixels = NDArray[np.uint8]

_OFFSET_BYTES = 8
_FRAMES_PER_GROUP = 32  # A Parquet row group usually holds at least this many.
DECODED_BYTES = 8 * 2**30
"""By default, frames that would take more than this as pixels stay encoded in the cache."""


def _open_image(picture: bytes) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(picture))
        image.load()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise SimlogError(f"a frame cannot be decoded: {error}.", REBUILD) from None
    return image


def decode(picture: bytes | Pixels, size: tuple[int, int], gray: bool) -> Pixels:
    """(height, width, colours). Training and driving both decode frames with this."""
    mode = "L" if gray else "RGB"
    image = _open_image(picture) if isinstance(picture, bytes) else Image.fromarray(picture)
    if image.mode != mode:
        image = image.convert(mode)
    if image.size != size:
        image = image.resize(size, Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(size[1], size[0], -1)


class FrameCache:
    """`frames[rows]` gives uint8 pixels of the shape (rows, height, width, colours).

    `size` is (width, height), by default the first frame's. The cache holds pixels if `decoded`,
    which by default they are when they fit; otherwise a frame is decoded each time it is read.
    A `decoder` replaces `decode`; its repr names its cache.
    Safe to pickle: a worker process opens the same maps.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: str = "train",
        size: tuple[int, int] | None = None,
        gray: bool = False,
        decoded: bool | None = None,
        decoder: Callable[[bytes], Pixels] | None = None,
    ) -> None:
        if "frame" not in dataset.channels:
            raise UsageError(f"{dataset.folder} has no frames.", "Build it with the channel frame.")
        self._files = dataset.files(split)
        self._count = next(i.rows for name, i in dataset.manifest.splits.items() if name == split)
        self.size = size or _first_size(dataset.files("train") + self._files)
        if min(self.size) < 1:
            raise UsageError(f"a frame cannot have the size {size}.", "Give (width, height).")
        self.gray = gray
        self.shape = (self._count, self.size[1], self.size[0], 1 if gray else 3)
        self._map: Pixels | None = None
        self._decode = decoder or partial(decode, size=self.size, gray=gray)

        stamps = [(path.stat().st_size, path.stat().st_mtime_ns) for path in self._files]
        key = xxhash.xxh3_64_hexdigest(repr((dataset.folder.resolve(), stamps)).encode())
        folder = _cache_folder(dataset.folder)
        # Each cache has a folder, and so a lock, of its own: several can be built at once.
        kind = xxhash.xxh3_64_hexdigest(repr((self.shape, decoder)).encode())
        pixels, encoded = (folder / f"{split}-{key}-{end}" / "frames" for end in (kind, "encoded"))
        with disk_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            if decoded is None:
                max_bytes = min(DECODED_BYTES, shutil.disk_usage(folder).free // 2)
                decoded = pixels.exists() or math.prod(self.shape) <= max_bytes
            self._decoded = decoded
            self._path = (pixels if decoded else encoded).resolve()
            if self._count and not self._is_complete():
                self._build()

    def __len__(self) -> int:
        return self._count

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_map": None}

    def __getitem__(self, rows: Sequence[int] | NDArray[Any]) -> Pixels:
        if not len(rows):
            return np.empty((0, *self.shape[1:]), np.uint8)
        if self._map is None:
            self._map = np.asarray(np.memmap(self._path, np.uint8, "r"))
        if self._decoded:
            return self._map.reshape(self.shape).take(rows, axis=0)
        # The file ends with the offset of each frame, and of its own end.
        edges = self._map[-_OFFSET_BYTES * (self._count + 1) :].view(np.int64)
        spans = zip(edges[:-1][rows], edges[1:][rows], strict=True)
        return np.stack([self._decode(self._map[a:b].tobytes()) for a, b in spans])

    def _is_complete(self) -> bool:
        """Whether the cache is there, and as long as it should be."""
        size = self._path.stat().st_size if self._path.exists() else 0
        if self._decoded:
            return size == math.prod(self.shape)
        end = size - _OFFSET_BYTES * (self._count + 1)
        return end > 0 and end == np.fromfile(self._path, "i8", 1, offset=size - _OFFSET_BYTES)[0]

    def _build(self) -> None:
        self._path.parent.mkdir(exist_ok=True)
        with name_lock(self._path, wait_s=-1):
            if not self._is_complete():  # Another process may have built it meanwhile.
                with replacing(self._path) as temporary, temporary.open("wb") as file:
                    (self._write_pixels if self._decoded else self._write_encoded)(file)
        if not self._is_complete():
            raise SimlogError(f"{self._files[0].parent}: some frames are missing.", REBUILD)

    def _write_pixels(self, file: io.BufferedWriter) -> None:
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for pictures in _pictures(self._files):
                file.writelines(pixels.data for pixels in pool.map(self._decode, pictures))

    def _write_encoded(self, file: io.BufferedWriter) -> None:
        sizes = [0]
        for pictures in _pictures(self._files):
            file.writelines(pictures)
            sizes += map(len, pictures)
        file.write(np.cumsum(sizes, dtype=np.int64).tobytes())


def sample_frames(dataset: Dataset, count: int, size: tuple[int, int] | None = None) -> Pixels:
    """About `count` RGB frames from all over train, with no cache built."""
    files = dataset.files("train")
    size = size or _first_size(files)
    every = max(1, dataset.manifest.splits["train"].rows // (_FRAMES_PER_GROUP * count))
    pictures = list(chain.from_iterable(_pictures(files, every)))
    chosen = pictures[:: max(1, len(pictures) // count)]
    return np.stack([decode(picture, size, False) for picture in chosen])


def _cache_folder(dataset: Path) -> Path:
    if os.access(dataset, os.W_OK):
        return dataset / "cache"
    from platformdirs import user_cache_path

    return user_cache_path("simlog") / "frames"


def _pictures(files: Sequence[Path], every: int = 1) -> Iterator[list[bytes]]:
    for path in files:
        with open_parquet(path) as file:
            for group in range(0, file.num_row_groups, every):
                pictures = file.read_row_group(group, ["frame"])["frame"].to_pylist()
                yield [picture or b"" for picture in pictures]


def _first_size(files: Sequence[Path]) -> tuple[int, int]:
    first = next((pictures[0] for pictures in _pictures(files) if pictures), None)
    return (1, 1) if first is None else _open_image(first).size
