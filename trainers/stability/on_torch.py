"""`kernels.descend` in PyTorch, for a GPU. It makes the same updates to the same arrays."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from simlog.trainers.stability import kernels
from simlog.trainers.stability.kernels import BETA1, BETA2, EPSILON, Ints, Singles

if TYPE_CHECKING:
    from simlog.trainers.stability.network import Network


def _loss(out: torch.Tensor, y: torch.Tensor, kind: int) -> tuple[torch.Tensor, torch.Tensor]:
    """What is minimized, and the RMS error."""
    error = out[:, : y.shape[1]] - y
    rms = error.square().mean().clamp_min(1e-30).sqrt()
    if kind == kernels.RMSE:
        return rms, rms
    raw = out[:, y.shape[1] :]
    level = raw + (raw.clamp(kernels.MIN_LOG_SPREAD, kernels.MAX_LOG_SPREAD) - raw).detach()
    surprise = 0.5 * (error * (-level).exp()).square() + level
    return (surprise * level.exp().detach()).mean(), rms


def descend(
    network: "Network",
    device: str,
    x: Singles,
    y: Singles,
    order: Ints,
    batch: int,
    rates: NDArray[np.float64],
    steps_before: int,
    decay: float,
    loss: int,
) -> float:
    def moved(array: NDArray[np.generic]) -> torch.Tensor:
        return torch.from_numpy(array).to(device, copy=True)

    own = network.weights, network.mean, network.square
    weights, mean, square = map(moved, own)
    weights.requires_grad_()
    whole = len(order) // batch * batch
    inputs, targets = moved(x[order]), moved(y[order])
    counts = steps_before + 1 + np.arange(len(rates))
    factors = [rates / (1 - BETA1**counts), (1 - BETA2**counts) ** -0.5, 1 - rates * decay]
    schedule = moved(np.column_stack(factors).astype(np.float32))
    step = torch.zeros(1, dtype=torch.long, device=device)
    lanes, total = torch.arange(batch, device=device), torch.zeros((), device=device)

    def update(size: int) -> None:
        rows = step * batch + lanes[:size]
        active = inputs[rows]
        for number, (count, outputs, width, at, bias, _) in enumerate(network.layout[:-1].tolist()):
            matrix = weights[at:bias].view(-1, width)[:outputs, :count]
            active = active.relu() if number else active
            active = torch.addmm(weights[bias : bias + outputs], active, matrix.T)
        cost, rms = _loss(active, targets[rows], loss)
        (slope,) = torch.autograd.grad(cost, weights)
        with torch.no_grad():
            rate, unbias, keep = schedule[step][0]
            mean.lerp_(slope, 1 - BETA1)
            square.mul_(BETA2).addcmul_(slope, slope, value=1 - BETA2)
            weights.mul_(keep).sub_(rate * mean / (square.sqrt() * unbias + EPSILON))
            total.add_(rms)
            step.add_(1)

    left = whole // batch
    if weights.is_cuda and left > 3:
        # Such small steps are all launch overhead, so one is recorded and replayed.
        with torch.cuda.device(weights.device):
            side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(3):
                    update(batch)
                side.synchronize()
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin()
                update(batch)
                graph.capture_end()
            for _ in range(left - 3):
                graph.replay()
    else:
        for _ in range(left):
            update(batch)
    if whole < len(order):
        update(len(order) - whole)
    for array, tensor in zip(own, (weights, mean, square), strict=True):
        array[:] = tensor.detach().cpu().numpy()
    return float(total) / max(len(rates), 1)
