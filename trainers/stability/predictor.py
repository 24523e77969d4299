"""A trained model, ready to estimate: over whole drives, or row by row with the same code."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from simlog.logger.signals.fields import Floats
from simlog.schemas.model import ModelManifest
from simlog.trainers.stability.drives import ROLE_OF, ROLES, Drives, Flags

if TYPE_CHECKING:
    from simlog.trainers.stability.tracing import Graph, Symbols

Arrays = Mapping[str, NDArray[Any]]

RANGE_MARGIN = 0.05
"""How far past its training range, as a share of that range, an input may go unflagged."""


@dataclass
class Estimates:
    values: Floats
    """Rows by outputs, in radians."""
    bands: Floats | None
    """Half the width of the error band, where the model has one."""
    outside: Flags
    """Rows by inputs: whether the input is outside the range that the model trained on."""


def role_columns(inputs: list[str]) -> NDArray[np.int64]:
    """For each of the six sensors, its place among the inputs, or -1."""
    roles = [ROLE_OF[name] for name in inputs]
    return np.array([roles.index(role) if role in roles else -1 for role in ROLES], np.int64)


def shaped(arrays: Arrays, name: str, *shape: int) -> Floats:
    """An array from a file, for compiled code that takes its shape on trust."""
    if arrays[name].shape != shape:
        raise ValueError(f"{name} has the shape {arrays[name].shape}, not {shape}")
    return np.array(arrays[name], np.float64, order="C")


class Predictor(ABC):
    state_size = 0
    """A state of zeros has no history."""

    def __init__(self, manifest: ModelManifest) -> None:
        self.inputs, self.outputs = manifest.inputs.channels, manifest.outputs
        own = [manifest.normalization[name] for name in self.inputs]
        low, high = np.array([(each.min, each.max) for each in own]).T
        self.low, self.high = low - RANGE_MARGIN * (high - low), high + RANGE_MARGIN * (high - low)

    @abstractmethod
    def advance(self, x: Floats, starts: Flags, state: Floats) -> tuple[Floats, Floats | None]:
        """The values and bands of consecutive rows. Each start clears `state`."""

    @abstractmethod
    def trace(self, graph: "Graph", x: "Symbols", state: "Symbols") -> tuple[Any, Any]:
        """`advance` for one row, as nodes of an ONNX graph."""

    def estimate(self, drives: Drives) -> Estimates:
        values, bands = self.advance(drives.x, drives.starts, np.zeros(self.state_size))
        return Estimates(values, bands, (drives.x < self.low) | (drives.x > self.high))
