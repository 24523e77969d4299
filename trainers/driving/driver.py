"""`driver`: a small network that steers by regression and picks a pedal by classification."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from simlog.trainers.driving.controls import BRAKE, PEDALS, STEERING, THROTTLE
from simlog.trainers.driving.examples import HORIZONS_S
from simlog.trainers.driving.networks import DrivingNetwork, FrameBatch
from simlog.trainers.driving.settings import DriverSettings

_STEERING_SCALE_DEG = 30.0
"""Steering is learned as asinh(degrees / this): finely near straight, coarsely near lock."""
_MAX_COMPRESSED = 4  # About 820 degrees.
# The outputs: steering, the pedal classes' logits, each class's pedal travel, and future targets.
_CLASSES = slice(1, 1 + len(PEDALS))
_TRAVEL = slice(_CLASSES.stop, _CLASSES.stop + len(PEDALS))
_FUTURE = slice(_TRAVEL.stop, _TRAVEL.stop + 2 * len(HORIZONS_S))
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


class DriverNetwork(DrivingNetwork):
    pedal_bounds: Tensor
    driving_bias: Tensor
    mirror_signs: Tensor

    def __init__(self, shape: tuple[int, int, int], settings: DriverSettings) -> None:
        rows, columns, colours = shape
        super().__init__(colours)
        self.caution = settings.caution
        self.mirror_average = settings.mirror_average and settings.mirror
        layers: list[nn.Module] = []
        for halves, kernel, stride, padding in _CONVOLUTIONS:
            out = halves * settings.width // 2
            convolution = nn.Conv2d(colours, out, kernel, stride, padding, bias=False)
            layers += [convolution, nn.BatchNorm2d(out), nn.ReLU(inplace=True)]
            colours = out
        self.features = nn.Sequential(*layers)
        cells = math.ceil(rows / 16) * math.ceil(columns / 32)  # After the strides.
        # `scene` embeds the image and `pace` the speed. Stored weights have these names.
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
        self.head = nn.Linear(_HIDDEN, _FUTURE.stop)
        nn.init.zeros_(self.head.weight)
        # The minimum and maximum of throttle minus brake, in each pedal class.
        bounds = torch.tensor([[-1, -0.499, 0.5], [-0.5, 0.499, 1]])
        self.register_buffer("pedal_bounds", bounds, persistent=False)
        bias, signs = torch.zeros(_FUTURE.stop), torch.ones(_FUTURE.stop)
        bias[_CLASSES][BRAKE], bias[_CLASSES][THROTTLE] = settings.brake_bias, -settings.brake_bias
        signs[STEERING] = signs[_FUTURE][: len(HORIZONS_S)] = -1
        self.register_buffer("driving_bias", bias, persistent=False)
        self.register_buffer("mirror_signs", signs, persistent=False)

    def hidden_weights(self) -> list[Tensor]:
        """The matrices and kernels between the first layer and the last."""
        hidden = nn.ModuleList([self.features[1:], self.scene, self.blocks])
        return [weight for weight in hidden.parameters() if weight.ndim > 1]

    def outputs(self, image: Tensor, speed: Tensor) -> Tensor:
        return self._decode(self._encode(image), speed)

    def drive(self, image: Tensor, speed: Tensor) -> Tensor:
        """Steer for the true speed, and use the pedals for a speed that is higher by `caution`.

        The expert drives at the limit of grip, where any imitation error leaves the road. Braking
        too late costs far more than braking too early, so `brake_bias` settles doubtful frames.
        """
        scene = self._encode(self.scaled_image(image))
        nominal, cautious = (
            self.controls(self._decode(scene, self.scaled_speed(assumed)) + self.driving_bias)
            for assumed in (speed, speed * (1 + self.caution))
        )
        return torch.cat([nominal[:, :1], cautious[:, 1:]], 1)

    def _encode(self, image: Tensor) -> Tensor:
        """(rows, features), or when averaging (2, rows, features), with the mirror image second."""
        averaging = self.mirror_average and not self.training
        images = torch.cat([image, image.flip(3)]) if averaging else image
        scene: Tensor = self.scene(self.features(images).permute(0, 2, 3, 1).flatten(1)).float()
        return scene.view(2, -1, _HIDDEN) if averaging else scene

    def _decode(self, scene: Tensor, speed: Tensor) -> Tensor:
        with torch.autocast(scene.device.type, enabled=False):
            # FiLM (Perez et al., 2018): a corner needs brake at one speed, and throttle at another.
            gain, shift = self.pace(speed).chunk(2, 1)
            hidden = scene * (1 + gain) + shift
            for block in self.blocks:
                hidden = hidden + block(hidden)
            outputs: Tensor = self.head(functional.layer_norm(hidden, [_HIDDEN]))
        return (outputs[0] + outputs[1] * self.mirror_signs) / 2 if scene.ndim == 3 else outputs

    def loss(self, outputs: Tensor, batch: FrameBatch) -> Tensor:
        steering, throttle, brake = batch.controls.unbind(1)
        travel = outputs[:, _TRAVEL].gather(1, batch.pedal[:, None])[:, 0]
        future_steering, speed_change = batch.future.chunk(2, 1)
        future = torch.cat([_compressed(future_steering), speed_change / self.speed_std * 2], 1)
        future_errors = (outputs[:, _FUTURE] - future.nan_to_num()).abs() * future.isfinite()
        return (
            4 * functional.smooth_l1_loss(outputs[:, STEERING], _compressed(steering), beta=0.02)
            + functional.cross_entropy(outputs[:, _CLASSES], batch.pedal)
            + functional.smooth_l1_loss(travel, throttle - brake, beta=0.1)
            + future_errors.mean()
        )

    def controls(self, outputs: Tensor) -> Tensor:
        travels = outputs[:, _TRAVEL].maximum(self.pedal_bounds[0]).minimum(self.pedal_bounds[1])
        pedal = travels.gather(1, outputs[:, _CLASSES].argmax(1, keepdim=True))[:, 0]
        exponential = outputs[:, STEERING].clamp(-_MAX_COMPRESSED, _MAX_COMPRESSED).exp()
        steering = (exponential - 1 / exponential) / 2 * _STEERING_SCALE_DEG  # sinh
        return torch.stack([steering, pedal.relu(), (-pedal).relu()], 1)

    def saliency_targets(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        classes = outputs[:, _CLASSES]
        return outputs[:, STEERING], classes[:, THROTTLE] - classes[:, BRAKE]


def _compressed(degrees: Tensor) -> Tensor:
    return torch.asinh(degrees / _STEERING_SCALE_DEG)
