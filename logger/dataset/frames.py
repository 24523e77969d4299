"""Choosing a run's frames for a dataset, and fetching their pictures."""

import io

import numpy as np

from simlog.logger.signals.pictures import each_picture
from simlog.logger.signals.resample import Rate
from simlog.logger.signals.timeline import Series
from simlog.logger.store.reader import RunReader

_BLACK = 4


def _is_sound(picture: bytes | None) -> bool:
    """Whether a picture decodes to its end, and is not black."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(picture or b"")) as image:
            image.draft("L", (1, 1))  # A JPEG is read whole, and decoded at an eighth of its size.
            return bool(np.asarray(image.convert("L")).max() > _BLACK)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False


def kept_frames(reader: RunReader, frames: Series, rate: Rate) -> Series:
    """The frame nearest to each multiple of 1/rate, at its own time. A bad one is missing."""
    line, values = frames.timeline, frames.values
    if line.period < 0.9 * rate.period_ns:  # At about the rate, jitter must not cost frames.
        period = round(rate.period_ns)
        tick = (line.time + period // 2) // period
        order = np.lexsort((np.abs(line.time - tick * period), tick, line.episode))
        first = np.append(True, (np.diff(tick[order]) != 0) | (np.diff(line.episode[order]) != 0))
        line, values = line.where(order[first]), values[order[first]]
    sound = [_is_sound(picture) for picture in each_picture(reader, values.astype(np.int64))]
    return Series(line, np.where(sound, values, np.nan))
