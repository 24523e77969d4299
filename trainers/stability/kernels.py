"""A ReLU network's forward pass, backward pass and Adam step, compiled as one loop.

Rows pass in chunks of 32, feature by feature, so that a chunk fills whole vectors and stays in
the first-level cache. `layout` comes from `network.Network`, which also checks every shape: for
each layer it has the inputs, the outputs, the padded row length, and the offsets of the weights,
the biases and the layer's input among the activations.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from simlog.logger.compiling import compiled
from simlog.trainers.stability.tiles import COLUMNS, ROWS, accumulated, affine, masked, rectified

Singles = NDArray[np.float32]
Ints = NDArray[np.int64]

CHUNK = 32
RMSE, GAUSSIAN = 0, 1
"""The losses. A Gaussian network gives its means, and then their log standard deviations."""
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
MIN_LOG_SPREAD, MAX_LOG_SPREAD = -7.0, 4.0

_compiled = compiled(error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
_inlined = numba.njit(inline="always")
_at = np.uint64  # An unsigned index needs no check for wrapping around, so its loop vectorizes.


@_inlined  # type: ignore[untyped-decorator]
def aligned_zeros(size: int) -> Singles:
    spare = np.zeros(size + 16, np.float32)
    skip = (16 - np.int64(spare.ctypes.data) // 4 % 16) % 16
    return spare[skip : skip + size]


@_inlined  # type: ignore[untyped-decorator]
def _forward(weights: Singles, layout: Ints, active: Singles) -> None:
    layers = len(layout) - 1
    for layer in range(layers):
        inputs, outputs, width = layout[layer, 0], layout[layer, 1], layout[layer, 2]
        shape = width, 1, CHUNK, inputs
        for row in range(0, outputs, ROWS):
            a, bias = layout[layer, 3] + row * width, layout[layer, 4] + row
            for column in range(0, CHUNK, COLUMNS):
                out, b = layout[layer + 1, 5] + row * CHUNK + column, layout[layer, 5] + column
                if layer == layers - 1:
                    affine(active, out, weights, a, active, b, weights, bias, shape)
                else:
                    rectified(active, out, weights, a, active, b, weights, bias, shape)


@_inlined  # type: ignore[untyped-decorator]
def _backward(
    weights: Singles, layout: Ints, active: Singles, delta: Singles, turned: Singles, grad: Singles
) -> None:
    for layer in range(len(layout) - 2, -1, -1):
        inputs, outputs, width = layout[layer, 0], layout[layer, 1], layout[layer, 2]
        own, bias = layout[layer, 3], layout[layer, 4]
        below, above = layout[layer, 5], layout[layer + 1, 5]
        for sample in range(CHUNK):
            for unit in range(0, inputs, 8):
                to, source = below + sample * width + unit, below + unit * CHUNK + sample
                for lane in range(8):
                    turned[_at(to + lane)] = active[_at(source + lane * CHUNK)]
        for row in range(0, outputs, ROWS):
            for column in range(0, inputs, COLUMNS):
                out, a, b = own + row * width + column, above + row * CHUNK, below + column
                accumulated(grad, out, delta, a, turned, b, grad, 0, (CHUNK, 1, width, CHUNK))
        for row in range(outputs):
            total = np.float32(0)
            for sample in range(CHUNK):
                total += delta[_at(above + row * CHUNK + sample)]
            grad[_at(bias + row)] += total
        for row in range(0, inputs if layer else 0, ROWS):
            for column in range(0, CHUNK, COLUMNS):
                out, a, b = below + row * CHUNK + column, own + row, above + column
                masked(delta, out, weights, a, delta, b, active, out, (1, width, CHUNK, outputs))


@_compiled
def _adam(
    weights: Singles, mean: Singles, square: Singles, grad: Singles, factors: tuple[float, ...]
) -> None:
    scale, rate = np.float32(factors[0]), np.float32(factors[1])
    unbias, keep = np.float32(factors[2]), np.float32(factors[3])
    zero, tiny = np.float32(0), np.float32(1e-30)
    for index in range(len(weights)):
        slope = grad[index] * scale
        grad[index] = zero
        first = mean[index] + (slope - mean[index]) * np.float32(1 - BETA1)
        second = square[index] * np.float32(BETA2) + slope * slope * np.float32(1 - BETA2)
        # A dead unit's moments would decay into subnormal numbers, which are very slow.
        mean[index] = first if abs(first) > tiny else zero
        square[index] = second if second > tiny else zero
        step = rate * first / (np.sqrt(second) * unbias + np.float32(EPSILON))
        weights[index] = weights[index] * keep - step


@_compiled
def descend(
    weights: Singles,
    mean: Singles,
    square: Singles,
    layout: Ints,
    x: Singles,
    y: Singles,
    order: Ints,
    batch: int,
    rates: NDArray[np.float64],
    steps_before: int,
    decay: float,
    loss: int,
) -> float:
    """One AdamW step for each batch of `order`, at that step's rate. Returns the mean loss."""
    size = layout[-1, 5] + layout[-1, 2] * CHUNK
    active, delta, turned = aligned_zeros(size), aligned_zeros(size), aligned_zeros(size)
    grad = aligned_zeros(len(weights))
    top, targets = layout[-1, 5], y.shape[1]
    wanted = np.zeros((targets, CHUNK), np.float32)
    losses, left1, left2 = 0.0, BETA1**steps_before, BETA2**steps_before
    for step in range(len(rates)):
        first, last = step * batch, min((step + 1) * batch, len(order))
        total = 0.0
        for start in range(first, last, CHUNK):
            count = min(CHUNK, last - start)
            for sample in range(count):
                row = _at(order[start + sample])
                for unit in range(x.shape[1]):
                    active[_at(unit * CHUNK + sample)] = x[row, unit]
                for unit in range(targets):
                    wanted[unit, sample] = y[row, unit]
            _forward(weights, layout, active)
            for unit in range(targets):
                for sample in range(CHUNK):
                    place = _at(top + unit * CHUNK + sample)
                    used = np.float32(sample < count)
                    error = (active[place] - wanted[unit, sample]) * used
                    if loss == RMSE:
                        delta[place] = error
                        total += error * error
                        continue
                    other = place + _at(targets * CHUNK)
                    log_spread = min(max(active[other], MIN_LOG_SPREAD), MAX_LOG_SPREAD)
                    precision = np.exp(np.float32(-log_spread))
                    delta[place] = error * precision
                    delta[other] = (used - (error * precision) ** 2) / precision
                    total += error * error
            _backward(weights, layout, active, delta, turned, grad)
        values = (last - first) * targets
        rms = np.sqrt(total / values)
        losses += rms
        scale = 1 / (values * max(rms, 1e-20)) if loss == RMSE else 1 / values
        left1, left2 = max(left1 * BETA1, 1e-30), max(left2 * BETA2, 1e-30)
        rate = rates[step]
        factors = (scale, rate / (1 - left1), 1 / np.sqrt(1 - left2), 1 - rate * decay)
        _adam(weights, mean, square, grad, factors)
    return losses / max(len(rates), 1)


@_compiled
def predict(weights: Singles, layout: Ints, x: Singles) -> Singles:
    top, outputs = layout[-1, 5], layout[-1, 0]
    active = aligned_zeros(top + layout[-1, 2] * CHUNK)
    out = np.empty((len(x), outputs), np.float32)
    for start in range(0, len(x), CHUNK):
        count = min(CHUNK, len(x) - start)
        for sample in range(count):
            for unit in range(x.shape[1]):
                active[_at(unit * CHUNK + sample)] = x[_at(start + sample), unit]
        _forward(weights, layout, active)
        for sample in range(count):
            for unit in range(outputs):
                out[_at(start + sample), unit] = active[_at(top + unit * CHUNK + sample)]
    return out
