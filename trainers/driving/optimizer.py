"""The optimizer of a network's hidden weights.

Muon (Jordan et al., 2024) orthogonalizes each layer's momentum. PyTorch's Muon takes no
convolutions, and always works in bfloat16, which is very slow on a CPU without it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ADAM_RMS = 0.2  # The typical size of Adam's update, before the learning rate.
_QUINTIC = (3.4445, -4.7750, 2.0315)  # The coefficients of a Newton-Schulz step.


def orthogonalized(matrix: Tensor) -> Tensor:
    """About U Vᵀ of the matrix's singular value decomposition, by Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    a, b, c = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.Optimizer):
    """Its steps are scaled to Adam's size, so that the two share a learning rate."""

    def __init__(self, weights: Iterable[Tensor], decay: float, dtype: torch.dtype) -> None:
        super().__init__(weights, {"lr": 0.0})
        self._decay, self._dtype = decay, dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                matrix = weight.grad.lerp(momentum, _MOMENTUM).to(self._dtype).flatten(1)
                size = group["lr"] * _ADAM_RMS * max(matrix.shape) ** 0.5
                weight.mul_(1 - group["lr"] * self._decay)
                weight.sub_(orthogonalized(matrix).reshape(weight.shape), alpha=size)
