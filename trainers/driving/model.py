"""A driving network together with its preprocessing and its manifest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from simlog.logger.dataset.frame_cache import Pixels, sample_frames
from simlog.logger.dataset.loading import Dataset
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.model import MANIFEST, ModelManifest
from simlog.schemas.userfiles import validate
from simlog.trainers.driving.batches import image_tensor, make_batch
from simlog.trainers.driving.controls import DEGREES_PER_UNIT
from simlog.trainers.driving.driver import DriverNetwork
from simlog.trainers.driving.examples import Examples, read_examples
from simlog.trainers.driving.networks import DrivingNetwork, PaperCnn
from simlog.trainers.driving.resnet import PaperResNet
from simlog.trainers.driving.settings import (
    SETTINGS,
    CnnSettings,
    DriverSettings,
    ImitationSettings,
    ResNetSettings,
    UserSettings,
)
from simlog.trainers.driving.user import UserDriver
from simlog.trainers.driving.view import MAX_SIDE, View, foveated_view
from simlog.trainers.folder import RETRAIN, Model
from simlog.trainers.user_models import user_model

PAPER_SIZE = (320, 180)
BOJARSKI_SIZE = (200, 66)
_SAMPLE_FRAMES = 256  # For the statistics of the training frames.
_PREDICT_VALUES = 2_000_000  # The pixel values in one batch of `predict`.


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    from llvmlite.binding import get_host_cpu_features

    return device.type == "cpu" and bool(get_host_cpu_features().get("avx512bf16"))


@contextmanager
def one_thread(enabled: bool) -> Iterator[None]:
    before = torch.get_num_threads()
    if enabled:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def choose_view(dataset: Dataset, settings: ImitationSettings) -> View:
    height, width, _ = sample_frames(dataset, 1).shape[1:]
    if max(camera := (width, height)) > MAX_SIDE:
        raise SimlogError(
            f"{dataset.folder}: its frames are {width}x{height}, and the limit is {MAX_SIDE}.",
            "Record smaller frames.",
        )
    if isinstance(settings, DriverSettings):
        sample = sample_frames(dataset, _SAMPLE_FRAMES, PAPER_SIZE)
        return foveated_view(sample, camera, settings.columns, settings.rows)
    if isinstance(settings, ResNetSettings):
        return View(camera=camera, size=PAPER_SIZE, gray=True)
    if isinstance(settings, UserSettings):
        return View(camera=camera, size=(settings.columns, settings.rows))
    return View(camera=camera, size=BOJARSKI_SIZE)


def build_network(
    manifest: ModelManifest, settings: ImitationSettings, view: View
) -> DrivingNetwork:
    if manifest.plugin:
        return UserDriver(manifest, view.shape)
    if isinstance(settings, DriverSettings):
        return DriverNetwork(view.shape, settings)
    if isinstance(settings, CnnSettings):
        low, high = (0, 1) if settings.targets == "unit" else (-100, 100)
        return PaperCnn(view.shape, len(manifest.inputs.channels) > 1, low, high)
    return PaperResNet()


@dataclass
class DrivingModel:
    network: DrivingNetwork
    view: View
    manifest: ModelManifest

    @classmethod
    def load(cls, model: Model) -> "DrivingModel":
        manifest, origin = model.manifest, model.folder / MANIFEST
        known, stored = SETTINGS.get(manifest.model), manifest.settings
        if manifest.plugin and manifest.family == "driving":
            user_model(manifest, model.folder)
            known = UserSettings
            stored = {name: stored[name] for name in stored.keys() & known.model_fields}
        if known is None:
            raise UsageError(
                f"{model.folder} holds the model {manifest.model}, which does not drive.",
                f"Name a model trained on frames: {', '.join(SETTINGS)}.",
            )
        inputs, (steering, *pedals) = manifest.inputs.channels, manifest.outputs
        if (
            inputs not in (["frame"], ["frame", "speed"], ["frame", "vx"])
            or steering not in DEGREES_PER_UNIT
            or pedals not in (["throttle"], ["throttle", "brake"])
        ):
            raise SimlogError(f"{origin}: its channels are not those of a driving model.", RETRAIN)
        try:
            settings = validate(known, stored, origin)
            view = validate(View, manifest.details.get("preprocessing"), origin)
        except SimlogError as error:
            raise SimlogError(error.problem, RETRAIN) from None
        try:
            with torch.random.fork_rng([]):
                network = build_network(manifest, settings, view)
            network.restore(model)
        except RuntimeError:
            raise SimlogError(f"{origin} does not match its weights.", RETRAIN) from None
        return cls(network.eval(), view, manifest)

    @property
    def device(self) -> torch.device:
        return self.network.pixel_std.device

    def to(self, device: str) -> "DrivingModel":
        layout = torch.preserve_format if self.manifest.plugin else torch.channels_last
        self.network.to(device, memory_format=layout)  # type: ignore[call-overload]
        return self

    def examples(self, dataset: Dataset, split: str) -> Examples:
        channels = self.manifest.inputs.channels, self.manifest.outputs
        return read_examples(dataset, split, self.view, *channels)

    def normalize_by(self, examples: Examples) -> None:
        pixels = examples.frames[examples.sample(_SAMPLE_FRAMES).rows].astype(np.float32)
        speed = examples.speed[examples.rows]
        self.network.pixel_mean.view(-1).copy_(torch.tensor(pixels.mean((0, 1, 2), np.float64)))
        self.network.pixel_std.fill_(max(float(pixels.std()), 1.0))
        self.network.speed_mean.fill_(float(speed.mean()))
        # A speed that hardly varied in training must not normalize to a huge value in driving.
        self.network.speed_std.fill_(float(max(speed.std(), 0.2 * abs(speed.mean()), 0.1)))

    def _batches(self, rows: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        size = max(1, _PREDICT_VALUES // int(np.prod(self.view.shape)))
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    @torch.no_grad()
    def predict(self, examples: Examples) -> tuple[NDArray[np.float32], float]:
        """The controls at `examples.rows`, and the mean loss. Always in float32, as in driving."""
        self.network.eval()
        controls, loss = [], 0.0
        for rows in self._batches(examples.rows):
            batch = make_batch(examples, rows, self.device)
            outputs = self.network(batch.image, batch.speed)
            controls.append(self.network.controls(outputs))
            loss += float(self.network.loss(outputs, batch)) * len(outputs)
        return torch.cat(controls).cpu().numpy(), loss / len(examples)

    @torch.no_grad()
    def drive(
        self,
        frames: Callable[[NDArray[np.int64]], Pixels],
        speed: NDArray[Any],
        rows: NDArray[np.int64],
    ) -> NDArray[np.float32]:
        """The controls to send to a car at `rows`, with `caution` and `brake_bias` applied."""
        self.network.eval()
        controls = [np.empty((0, 3), np.float32)]
        for batch in self._batches(rows):
            image = image_tensor(frames(batch), self.device)
            speeds = torch.tensor(speed[batch], dtype=torch.float32, device=self.device)
            controls.append(self.network.drive(image, speeds).cpu().numpy())
        return np.concatenate(controls)

    @torch.enable_grad()
    def saliency(self, pixels: Pixels, speed: NDArray[Any]) -> NDArray[np.float32]:
        """(rows, 2, height, width): each pixel's gradient of steering and of pedals, 0 to 1."""
        image = image_tensor(pixels, self.device).requires_grad_()
        outputs = self.network.eval()(image, torch.tensor(speed, device=self.device).float())
        gradients = [
            torch.autograd.grad(target.sum(), image, retain_graph=True)[0].abs().amax(1)
            for target in self.network.saliency_targets(outputs)
        ]
        # Strides leave a checkerboard in the gradient.
        maps = torch.nn.functional.avg_pool2d(torch.stack(gradients, 1), 4, 1, 2)[..., 1:, 1:]
        maps = maps / maps.amax((2, 3), keepdim=True).clamp(min=1e-30)
        return cast(NDArray[np.float32], maps.cpu().numpy())
