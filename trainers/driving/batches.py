"""Examples as tensors, with the paper's jitter, blur and mirroring."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from simlog.logger.compiling import compiled
from simlog.logger.dataset.frame_cache import Pixels
from simlog.trainers.driving.controls import STEERING, classify
from simlog.trainers.driving.examples import HORIZONS_S, Examples
from simlog.trainers.driving.networks import FrameBatch
from simlog.trainers.driving.settings import ImitationSettings

_ABOVE_BONNET = 0.7  # The share of a frame's height, from the top, that moves when the car pitches.


def image_tensor(pixels: NDArray[Any], device: torch.device) -> torch.Tensor:
    """From (rows, height, width, colours). The tensor stays channels-last, which is faster."""
    return torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).float()


def prefetched(
    load: Callable[[int], FrameBatch], steps: range, threads: int
) -> Iterator[FrameBatch]:
    """Each step's batch, in order. Threads prefetch, so that a GPU does not wait for them."""
    if not threads:
        yield from map(load, steps)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[FrameBatch]] = deque()
        for step in steps:
            pending.append(pool.submit(load, step))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (batch.result() for batch in pending)


def make_batch(
    examples: Examples,
    rows: NDArray[Any],
    device: torch.device,
    augment: tuple[ImitationSettings, np.random.Generator] | None = None,
) -> FrameBatch:
    pixels = examples.frames[rows]
    controls, future = examples.controls[rows], examples.future[rows]
    if augment:
        pixels, mirrored = augmented(pixels, *augment)
        # The angle is mirrored, and not its bucket: straight ahead lies on an edge.
        controls[mirrored, STEERING] *= -1
        future[mirrored, : len(HORIZONS_S)] *= -1
    arrays = (examples.speed[rows], controls, *classify(controls), future)
    return FrameBatch(
        image_tensor(pixels, device), *(torch.from_numpy(a).to(device) for a in arrays)
    )


def pitched(image: torch.Tensor, edges: Sequence[int], shifts: NDArray[Any]) -> torch.Tensor:
    """Each image as if the nose dipped, which raises the horizon by its shift, in pixels.

    A car's pitch shows which pedal is pressed. A network that can read it learns to keep that
    pedal, and so brakes late (causal confusion: de Haan et al., 2019).

    `edges` bound the rows of cells. The integral of a column is interpolated at the shifted edges,
    which blurs far less than interpolating the cells. The bonnet stays where it is.
    """
    rows, heights = np.array(edges), np.diff(edges)
    integral = CubicSpline(rows, np.tri(len(rows), len(heights), -1) * heights)
    moves = rows[1:] <= _ABOVE_BONNET * rows[-1]
    tops = (rows[:-1] + shifts[:, None] * moves).clip(0, rows[-1] - heights)
    weights = (integral(tops + heights) - integral(tops)) / heights[:, None]
    pixels = image.permute(0, 2, 3, 1)
    lines = torch.from_numpy(weights).to(image) @ pixels.flatten(2)
    return lines.view(pixels.shape).permute(0, 3, 1, 2)


def augmented(
    pixels: Pixels, settings: ImitationSettings, rng: np.random.Generator
) -> tuple[Pixels, NDArray[np.bool_]]:
    """The augmented frames, and which of them are mirrored."""
    count, colours = len(pixels), pixels.shape[3]
    mirrored = (rng.random(count) < 0.5) & settings.mirror
    shifts = rng.integers(-settings.jitter, settings.jitter + 1, (count, 2))
    gains = 1 + settings.light * rng.uniform(-1, 1, (count, 1))
    gains = gains * (1 + settings.light / 3 * rng.uniform(-1, 1, (count, colours)))
    offsets = np.arange(-np.ceil(2 * settings.blur), np.ceil(2 * settings.blur) + 1)
    taps = np.exp(-0.5 * (offsets / (settings.blur * rng.random((count, 1)) + 1e-6)) ** 2)
    taps /= taps.sum(1, keepdims=True)
    return _augment(pixels, mirrored, shifts, np.float32(gains), np.float32(taps)), mirrored


@compiled(fastmath=True)
def _augment(pixels: Any, mirrored: Any, shifts: Any, gains: Any, taps: Any) -> Any:
    """Shift, mirror, blur (down, then across) and scale each frame. Edge pixels repeat outwards."""
    count, height, width, colours = pixels.shape
    size, radius = width * colours, taps.shape[1] // 2
    lines, result = pixels.reshape(count, height, size), np.empty((count, height, size), np.uint8)
    line, gain = np.empty(size, np.float32), np.empty(size, np.float32)
    sources = np.empty(size + 2 * radius * colours, np.uint32)
    shifted = np.empty(len(sources), np.float32)
    for n in range(count):
        shift_down, shift_across = shifts[n, 0], shifts[n, 1]
        for k in range(len(sources)):
            column = min(max(k // colours - radius + shift_across, 0), width - 1)
            sources[k] = (width - 1 - column if mirrored[n] else column) * colours + k % colours
        for k in range(size):
            gain[k] = gains[n, k % colours]
        for row in range(height):
            line[:] = 0
            for tap in range(2 * radius + 1):
                source_line = lines[n, min(max(row + tap - radius + shift_down, 0), height - 1)]
                weight = taps[n, tap]
                for k in range(size):
                    line[k] += weight * np.float32(source_line[k])
            for k in range(len(sources)):
                shifted[k] = line[sources[k]]
            line[:] = 0
            for tap in range(2 * radius + 1):
                window, weight = shifted[tap * colours :], taps[n, tap]
                for k in range(size):
                    line[k] += weight * window[k]
            out = result[n, row]
            for k in range(size):
                out[k] = np.int32(min(line[k] * gain[k] + np.float32(0.5), np.float32(255)))
    return result.reshape(pixels.shape)
