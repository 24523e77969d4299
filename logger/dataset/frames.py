"""Choosing a run's frames for a dataset, and checking that they decode."""

import io

import numpy as np

from simlog.logger.signals.pictures import each_picture
from simlog.logger.signals.resample import Rate
from simlog.logger.signals.timeline import Series
from simlog.logger.store.reader import RunReader

_BLACK_LEVEL = 4  # Of 255.
_THIN_BELOW = 0.9  # Of the dataset's period. A camera near that rate keeps its jittered frames.


def _is_valid(picture: bytes | None) -> bool:
    """Whether a picture decodes to its end, and is not black."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(picture or b"")) as image:
            image.draft("L", (1, 1))  # A JPEG is read whole, and decoded at an eighth of its size.
            return bool(np.asarray(image.convert("L")).max() > _BLACK_LEVEL)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False


def kept_frames(reader: RunReader, frames: Series, rate: Rate) -> Series:
    """The frame nearest to each multiple of 1/rate, at its own time. A bad one is missing."""
    timeline, values = frames.timeline, frames.values
    if timeline.period < _THIN_BELOW * rate.period_ns:
        period = round(rate.period_ns)
        tick = (timeline.time + period // 2) // period
        order = np.lexsort((np.abs(timeline.time - tick * period), tick, timeline.episode))
        new_tick = (np.diff(tick[order]) != 0) | (np.diff(timeline.episode[order]) != 0)
        nearest = order[np.append(True, new_tick)]
        timeline, values = timeline.where(nearest), values[nearest]
    valid = [_is_valid(picture) for picture in each_picture(reader, values.astype(np.int64))]
    return Series(timeline, np.where(valid, values, np.nan))
