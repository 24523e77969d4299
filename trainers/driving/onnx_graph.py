"""A driving model as one ONNX graph, from the camera's pixels to controls."""

import io
import warnings

import torch
from torch import Tensor, nn

from simlog.trainers.driving.controls import DEGREES_PER_UNIT
from simlog.trainers.driving.learner import Learner
from simlog.trainers.driving.view import LUMA


class _Whole(nn.Module):
    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self.network, self.view = learner.network, learner.view
        self.channels = learner.manifest.outputs
        self.down, self.across = map(torch.tensor, self.view.matrices())

    def forward(self, frame: Tensor, speed: Tensor | None = None) -> tuple[Tensor, ...]:
        pixels = frame.float()
        if self.view.gray:
            pixels = pixels @ torch.tensor(LUMA)[:, None]
        image = pixels.permute(0, 3, 1, 2)
        if self.view.camera != self.view.size or self.view.rows:
            image = self.down @ image @ self.across.T
        speed = pixels[:, 0, 0, 0] * 0 if speed is None else speed
        degrees, *pedals = self.network.drive((image + 0.5).floor(), speed).unbind(1)
        steering = degrees / DEGREES_PER_UNIT[self.channels[0]]
        if self.channels[0] == "steering_input":
            steering = steering.clamp(-1, 1)
        return (steering, *pedals)[: len(self.channels)]


def onnx_bytes(learner: Learner) -> bytes:
    """`frame` is uint8 (rows, height, width, 3). The rest are float32 (rows), named by channel."""
    inputs, outputs = learner.manifest.inputs.channels, learner.manifest.outputs
    example = torch.zeros((2, *learner.view.camera[::-1], 3), dtype=torch.uint8), torch.zeros(2)
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Tracing is deprecated, but needs no further package.
        torch.onnx.export(
            _Whole(learner).eval(),
            example[: len(inputs)],
            file,  # type: ignore[arg-type]
            input_names=inputs,
            output_names=outputs,
            dynamic_axes={name: {0: "rows"} for name in (*inputs, *outputs)},
            opset_version=17,
            dynamo=False,
        )
    return file.getvalue()
