"""`driver`: a small network that steers by regression and picks a pedal by classification."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from simlog.trainers.driving.controls import BRAKE, PEDALS, THROTTLE
from simlog.trainers.driving.examples import AHEAD_S
from simlog.trainers.driving.networks import Batch, Network

_STEERING_DEG = 30.0
"""Steering is learned as asinh(degrees / this): finely near straight, coarsely near lock."""
_CLASSES = slice(1, 1 + len(PEDALS))
_AMOUNTS = slice(_CLASSES.stop, _CLASSES.stop + len(PEDALS))
_AHEAD = slice(_AMOUNTS.stop, _AMOUNTS.stop + 2 * len(AHEAD_S))
_HIDDEN = 256
_CONVOLUTIONS: list[tuple[int, int, Any, Any]] = [
    # Channels in halves of the width, kernel, stride and padding.
    (2, 4, (2, 4), (1, 0)),
    (3, 3, 2, 1),
    (3, 3, 1, 1),
    (4, 3, 2, 1),
    (4, 3, 1, 1),
    (6, 3, 2, 1),
    (6, 3, 1, 1),
]


class Driver(Network):
    pedals: Tensor

    def __init__(self, shape: tuple[int, int, int], width: int, caution: float) -> None:
        rows, columns, colours = shape
        super().__init__(colours)
        self.caution = caution
        layers: list[nn.Module] = []
        for share, kernel, stride, padding in _CONVOLUTIONS:
            out = share * width // 2
            convolution = nn.Conv2d(colours, out, kernel, stride, padding, bias=False)
            layers += [convolution, nn.BatchNorm2d(out), nn.ReLU(inplace=True)]
            colours = out
        self.features = nn.Sequential(*layers)
        cells = -(-rows // 16) * -(-columns // 32)
        self.scene = nn.Linear(colours * cells, _HIDDEN)
        self.pace = nn.Sequential(nn.Linear(1, 32), nn.SiLU(), nn.Linear(32, 2 * _HIDDEN))
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(_HIDDEN),
                nn.Linear(_HIDDEN, _HIDDEN),
                nn.SiLU(),
                nn.Linear(_HIDDEN, _HIDDEN),
            )
            for _ in range(2)
        )
        self.head = nn.Linear(_HIDDEN, _AHEAD.stop)
        nn.init.zeros_(self.head.weight)
        # The least and the most of throttle less brake, in each class.
        bounds = torch.tensor([[-1, -0.499, 0.5], [-0.5, 0.499, 1]])
        self.register_buffer("pedals", bounds, persistent=False)

    def inner_weights(self) -> list[Tensor]:
        """The matrices and kernels between the first layer and the last."""
        inner = nn.ModuleList([self.features[1:], self.scene, self.blocks])
        return [weight for weight in inner.parameters() if weight.ndim > 1]

    def outputs(self, image: Tensor, speed: Tensor) -> Tensor:
        return self._decide(self._look(image), speed)

    def drive(self, image: Tensor, speed: Tensor) -> Tensor:
        """It works the pedals as if it were a little faster than it is.

        Its teacher drives at the limit, where copying it with any error leaves the road.
        """
        scene = self._look(self.scaled_image(image))
        true, careful = (
            self.controls(self._decide(scene, self.scaled_speed(each)))
            for each in (speed, speed * (1 + self.caution))
        )
        return torch.cat([true[:, :1], careful[:, 1:]], 1)

    def _look(self, image: Tensor) -> Tensor:
        scene: Tensor = self.scene(self.features(image).permute(0, 2, 3, 1).flatten(1))
        return scene.float()

    def _decide(self, scene: Tensor, speed: Tensor) -> Tensor:
        with torch.autocast(scene.device.type, enabled=False):
            # The same corner asks for the brake at one speed and the throttle at another.
            gain, shift = self.pace(speed).chunk(2, 1)
            hidden = scene * (1 + gain) + shift
            for block in self.blocks:
                hidden = hidden + block(hidden)
            outputs: Tensor = self.head(functional.layer_norm(hidden, [_HIDDEN]))
            return outputs

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        steering, throttle, brake = batch.controls.unbind(1)
        amount = outputs[:, _AMOUNTS].gather(1, batch.pedal[:, None])[:, 0]
        later, faster = batch.ahead.chunk(2, 1)
        ahead = torch.cat([_squeezed(later), faster / self.speed_std * 2], 1)
        misses = (outputs[:, _AHEAD] - ahead.nan_to_num()).abs() * ahead.isfinite()
        return (
            4 * functional.smooth_l1_loss(outputs[:, 0], _squeezed(steering), beta=0.02)
            + functional.cross_entropy(outputs[:, _CLASSES], batch.pedal)
            + functional.smooth_l1_loss(amount, throttle - brake, beta=0.1)
            + misses.mean()
        )

    def controls(self, outputs: Tensor) -> Tensor:
        amounts = outputs[:, _AMOUNTS].maximum(self.pedals[0]).minimum(self.pedals[1])
        pedal = amounts.gather(1, outputs[:, _CLASSES].argmax(1, keepdim=True))[:, 0]
        grown = outputs[:, 0].clamp(-4, 4).exp()  # The ONNX exporter has no sinh.
        steering = (grown - 1 / grown) / 2 * _STEERING_DEG
        return torch.stack([steering, pedal.relu(), (-pedal).relu()], 1)

    def leanings(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        classes = outputs[:, _CLASSES]
        return outputs[:, 0], classes[:, THROTTLE] - classes[:, BRAKE]


def _squeezed(degrees: Tensor) -> Tensor:
    return torch.asinh(degrees / _STEERING_DEG)
