"""Examples as tensors, with the paper's jitter, blur and mirroring."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from simlog.logger.compiling import compiled
from simlog.logger.dataset.frame_cache import Pixels
from simlog.trainers.driving.controls import pedal_class, steering_bucket
from simlog.trainers.driving.examples import AHEAD_S, Examples
from simlog.trainers.driving.networks import Batch
from simlog.trainers.driving.settings import Settings


def image_tensor(pixels: NDArray[Any], device: torch.device) -> torch.Tensor:
    """From (rows, height, width, colours). The memory keeps that order, the fast one."""
    return torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).float()


def prefetched(make: Callable[[int], Batch], steps: range, threads: int) -> Iterator[Batch]:
    """Each step's batch, in order. Threads work ahead, so that a GPU does not wait for them."""
    if not threads:
        yield from map(make, steps)
        return
    with ThreadPoolExecutor(threads) as pool:
        waiting: deque[Future[Batch]] = deque()
        for step in steps:
            waiting.append(pool.submit(make, step))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)


def make_batch(
    examples: Examples,
    rows: NDArray[Any],
    device: torch.device,
    augment: tuple[Settings, np.random.Generator] | None = None,
) -> Batch:
    pixels = examples.pictures[rows]
    controls, ahead = examples.controls[rows], examples.ahead[rows]
    if augment:
        pixels, mirrored = augmented(pixels, *augment)
        # The angle is mirrored, and not its bucket: straight ahead lies on an edge.
        controls[mirrored, 0] *= -1
        ahead[mirrored, : len(AHEAD_S)] *= -1
    classes = steering_bucket(controls[:, 0]), pedal_class(controls[:, 1], controls[:, 2])
    others = (examples.speed[rows], controls, *classes, ahead)
    return Batch(image_tensor(pixels, device), *(torch.from_numpy(a).to(device) for a in others))


def augmented(
    pixels: Pixels, settings: Settings, chance: np.random.Generator
) -> tuple[Pixels, NDArray[np.bool_]]:
    """The changed frames, and which of them are mirrored."""
    count, colours = len(pixels), pixels.shape[3]
    mirrored = (chance.random(count) < 0.5) & settings.mirror
    shifts = chance.integers(-settings.jitter, settings.jitter + 1, (count, 2))
    gains = 1 + settings.light * chance.uniform(-1, 1, (count, 1))
    gains = gains * (1 + settings.light / 3 * chance.uniform(-1, 1, (count, colours)))
    reach = np.arange(-np.ceil(2 * settings.blur), np.ceil(2 * settings.blur) + 1)
    taps = np.exp(-0.5 * (reach / (settings.blur * chance.random((count, 1)) + 1e-6)) ** 2)
    taps /= taps.sum(1, keepdims=True)
    return _change(pixels, mirrored, shifts, np.float32(gains), np.float32(taps)), mirrored


@compiled(fastmath=True)
def _change(pixels: Any, mirrored: Any, shifts: Any, gains: Any, taps: Any) -> Any:
    """Beyond the picture's edge, its last pixel repeats."""
    count, height, width, colours = pixels.shape
    size, reach = width * colours, taps.shape[1] // 2
    lines, changed = pixels.reshape(count, height, size), np.empty((count, height, size), np.uint8)
    line, gain = np.empty(size, np.float32), np.empty(size, np.float32)
    source = np.empty(size + 2 * reach * colours, np.uint32)
    moved = np.empty(len(source), np.float32)
    for n in range(count):
        for k in range(len(source)):
            column = min(max(k // colours - reach + shifts[n, 1], 0), width - 1)
            source[k] = (width - 1 - column if mirrored[n] else column) * colours + k % colours
        for k in range(size):
            gain[k] = gains[n, k % colours]
        for row in range(height):
            line[:] = 0
            for tap in range(2 * reach + 1):
                given = lines[n, min(max(row + tap - reach + shifts[n, 0], 0), height - 1)]
                weight = taps[n, tap]
                for k in range(size):
                    line[k] += weight * np.float32(given[k])
            for k in range(len(source)):
                moved[k] = line[source[k]]
            line[:] = 0
            for tap in range(2 * reach + 1):
                part, weight = moved[tap * colours :], taps[n, tap]
                for k in range(size):
                    line[k] += weight * part[k]
            out = changed[n, row]
            for k in range(size):
                out[k] = np.int32(min(line[k] * gain[k] + np.float32(0.5), np.float32(255)))
    return changed.reshape(pixels.shape)
