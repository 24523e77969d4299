"""The camera frames of a run. The value of the channel `frame` is a row of their stream."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from simlog.logger.signals.fields import bindings
from simlog.schemas.errors import NotFoundError, SimlogError
from simlog.viewer.browse.loader import SeriesLoader


@contextmanager
def open_image(data: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(data)) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise SimlogError("this picture is damaged.", "Step to another frame.") from None


def encoded_frame(loader: SeriesLoader, row: int) -> bytes:
    for binding in bindings(loader.reader):
        if binding.name == "frame":
            image = loader.reader.read_value(binding.stream, binding.fields[0].column, row)
            if isinstance(image, bytes):
                return image
    raise NotFoundError(f"run {loader.reader.manifest.id} has no frame {row}.", "Step to another.")


def frame_pixels(loader: SeriesLoader, row: int) -> NDArray[np.uint8]:
    with open_image(encoded_frame(loader, row)) as image:
        return np.asarray(image.convert("RGB"))


def speed_at_frame(loader: SeriesLoader, row: int) -> float:
    """In m/s, or zero where the run has no speed."""
    series = loader.load(["frame", "speed"])
    if len(series) < 2 or row not in series["frame"].values:
        return 0.0
    index, sample = series["frame"].index, int(np.argmax(series["frame"].values == row))
    episodes, _, stops = index.episodes.T
    episode = int(episodes[stops.searchsorted(sample, "right")])
    return float(np.nan_to_num(series["speed"].at(episode, index.time[[sample]])[0]))
