"""Seeded sensor noise. A row's noise depends only on the seed, run, channel and time."""

import numpy as np
from numpy.typing import NDArray

from simlog.logger.dataset.splits import draw
from simlog.logger.signals.fields import Floats
from simlog.logger.signals.timeline import Timeline
from simlog.schemas.recipe import Noise

Bits = NDArray[np.uint64]


def _mix(bits: Bits) -> Bits:
    """The SplitMix64 finaliser."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    return bits


def _normal(keys: Bits) -> Floats:
    """One standard normal value for each key, by the Box-Muller transform."""
    bits = _mix(keys)
    radius = np.sqrt(-2 * np.log(((bits >> 32) + 0.5) / 2**32))
    values: Floats = radius * np.cos((bits & 0xFFFFFFFF) * (2 * np.pi / 2**32))
    return values


def sensor_error(noise: Noise, seed: int, run_id: str, channel: str, moments: Timeline) -> Floats:
    key = np.array([draw(seed, run_id, channel)], np.uint64)
    episodes = _mix(key + moments.episode.astype(np.uint64) + np.uint64(1))
    white = _normal(episodes + _mix(moments.time.astype(np.uint64)))
    return noise.std * white + noise.bias * _normal(key)
