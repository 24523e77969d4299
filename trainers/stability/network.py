"""A small ReLU network with its Adam state, trained by the compiled loop."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.schemas.errors import UsageError
from simlog.trainers.stability import kernels
from simlog.trainers.stability.kernels import CHUNK, Ints, Singles

Layers = list[tuple[Singles, Singles]]
"""Each layer's weights (outputs by inputs) and biases."""
Ends = tuple[list[str], list[str]]
"""The names of a network's inputs and of its outputs."""


def _padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Network:
    """Weights lie in one flat array, padded with zeros to whole tiles. The padding stays zero."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = list(sizes)
        rows, offset, active = [], 0, 0
        for inputs, outputs in pairwise([*sizes, 0]):
            width = _padded(inputs, CHUNK)
            biases = offset + _padded(outputs, 8) * width
            rows.append((inputs, outputs, width, offset, biases, active))
            offset, active = biases + _padded(outputs, 16), active + width * CHUNK
        self.layout = np.array(rows, np.int64)
        zeros = kernels.aligned_zeros.py_func
        self.weights, self.mean, self.square = zeros(offset), zeros(offset), zeros(offset)
        self.steps = 0

    @classmethod
    def he(cls, sizes: Sequence[int], random: np.random.Generator) -> "Network":
        made = cls(sizes)
        for weights, _ in made.layers():
            weights[:] = random.normal(0, np.sqrt(2 / weights.shape[1]), weights.shape)
        return made

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], prefix: str) -> "Network":
        count = sum(name.startswith(prefix) and name.endswith(".bias") for name in arrays)
        given = [(arrays[f"{prefix}{n}.weight"], arrays[f"{prefix}{n}.bias"]) for n in range(count)]
        sizes = [given[0][0].shape[1], *(len(bias) for _, bias in given)]
        if 0 in sizes or [each.shape[::-1] for each, _ in given] != list(pairwise(sizes)):
            raise ValueError(f"the layers of {prefix} do not follow each other")
        made = cls(sizes)
        made.assign(given)
        return made

    def arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        return {
            f"{prefix}{number}.{part}": array.copy()
            for number, layer in enumerate(self.layers())
            for part, array in zip(("weight", "bias"), layer, strict=True)
        }

    def layers(self, flat: Singles | None = None) -> Layers:
        """Views of the weights, or of an array that is laid out like them."""
        flat = self.weights if flat is None else flat
        return [
            (flat[own:bias].reshape(-1, width)[:outputs, :inputs], flat[bias : bias + outputs])
            for inputs, outputs, width, own, bias, _ in self.layout[:-1]
        ]

    def inherit(self, parent: "Network", own: Ends, theirs: Ends) -> None:
        """Take a parent's weights. Inputs and outputs are matched by name."""
        if parent.sizes[1:-1] != self.sizes[1:-1]:
            hidden = ",".join(map(str, parent.sizes[1:-1]))
            raise UsageError("the model to start from has other layers.", f"Set hidden={hidden}")
        given = parent.layers()
        first = np.zeros((self.sizes[1], self.sizes[0]), np.float32)
        last, bias = (array.copy() for array in self.layers()[-1])
        for place, name in enumerate(own[0]):
            if name in theirs[0]:
                first[:, place] = given[0][0][:, theirs[0].index(name)]
        for place, name in enumerate(own[1]):
            if name in theirs[1]:
                last[place], bias[place] = (array[theirs[1].index(name)] for array in given[-1])
        self.assign([(first, given[0][1]), *given[1:-1], (last, bias)])

    def assign(self, layers: Layers, flat: Singles | None = None) -> None:
        for (weights, bias), (new_weights, new_bias) in zip(self.layers(flat), layers, strict=True):
            weights[:], bias[:] = new_weights.reshape(weights.shape), new_bias.reshape(bias.shape)

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("weights", "mean", "square", "steps")}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.weights[:], self.mean[:] = state["weights"], state["mean"]
        self.square[:], self.steps = state["square"], state["steps"]

    def _rows(self, rows: NDArray[Any], width: int) -> Singles:
        if rows.ndim != 2 or rows.shape[1] != width:
            raise ValueError(f"expected rows of {width} values, found the shape {rows.shape}")
        return np.require(rows, np.float32, ["C", "W"])

    def __call__(self, x: NDArray[Any]) -> Singles:
        out: Singles = kernels.predict(self.weights, self.layout, self._rows(x, self.sizes[0]))
        return out

    def descend(
        self,
        x: NDArray[Any],
        y: NDArray[Any],
        order: Ints,
        batch: int,
        rate: float | NDArray[np.float64],
        *,
        decay: float = 0.0,
        loss: int = kernels.RMSE,
    ) -> float:
        """Take one step for each batch of rows in `order`. Returns the batches' mean RMS error."""
        x = self._rows(x, self.sizes[0])
        y = self._rows(y, self.sizes[-1] // (2 if loss == kernels.GAUSSIAN else 1))
        if len(order) and not 0 <= order.min() <= order.max() < min(len(x), len(y)):
            raise IndexError("the order names a row that is not there")
        rates = np.array(np.broadcast_to(rate, -(-len(order) // batch)), np.float64)
        job = (x, y, order.astype(np.int64, copy=False), batch, rates, self.steps, decay, loss)
        error = kernels.descend(self.weights, self.mean, self.square, self.layout, *job)
        self.steps += len(rates)
        return float(error)
