"""A network together with what it sees and what its outputs mean."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from simlog.logger.dataset.frame_cache import Pixels, sample_frames
from simlog.logger.dataset.loading import Dataset
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.model import ModelManifest
from simlog.schemas.userfiles import validate
from simlog.trainers.driving.batches import image_tensor, make_batch
from simlog.trainers.driving.controls import DEGREES_PER_UNIT
from simlog.trainers.driving.driver import Driver
from simlog.trainers.driving.examples import Examples, read_examples
from simlog.trainers.driving.networks import Network, PaperCnn
from simlog.trainers.driving.resnet import PaperResNet
from simlog.trainers.driving.settings import (
    SETTINGS,
    CnnSettings,
    DriverSettings,
    ResNetSettings,
    Settings,
)
from simlog.trainers.driving.view import MAX_SIDE, View, focused
from simlog.trainers.folder import MANIFEST, RETRAIN, Model

PAPER_SIZE = (320, 180)
BOJARSKI_SIZE = (200, 66)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    from llvmlite.binding import get_host_cpu_features

    return device.type == "cpu" and bool(get_host_cpu_features().get("avx512bf16"))


@contextmanager
def one_thread(wanted: bool) -> Iterator[None]:
    before = torch.get_num_threads()
    if wanted:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def choose_view(dataset: Dataset, settings: Settings) -> View:
    height, width, _ = sample_frames(dataset, 1).shape[1:]
    if max(camera := (width, height)) > MAX_SIDE:
        raise SimlogError(
            f"{dataset.folder}: its frames are {width}x{height}, and the limit is {MAX_SIDE}.",
            "Record smaller frames.",
        )
    if isinstance(settings, DriverSettings):
        sample = sample_frames(dataset, 256, PAPER_SIZE)
        return focused(sample, camera, settings.columns, settings.rows)
    if isinstance(settings, ResNetSettings):
        return View(camera=camera, size=PAPER_SIZE, gray=True)
    return View(camera=camera, size=BOJARSKI_SIZE)


def build_network(settings: Settings, view: View, reads_speed: bool) -> Network:
    if isinstance(settings, DriverSettings):
        return Driver(view.shape, settings.width, settings.caution)
    if isinstance(settings, CnnSettings):
        low, high = (0, 1) if settings.targets == "unit" else (-100, 100)
        return PaperCnn(view.shape, reads_speed, low, high)
    return PaperResNet()


@dataclass
class Learner:
    network: Network
    view: View
    manifest: ModelManifest

    @classmethod
    def load(cls, model: Model) -> "Learner":
        manifest, origin = model.manifest, model.folder / MANIFEST
        if manifest.model not in SETTINGS:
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
            settings = validate(SETTINGS[manifest.model], manifest.settings, origin)
            view = validate(View, manifest.details.get("preprocessing"), origin)
        except SimlogError as error:
            raise SimlogError(error.problem, RETRAIN) from None
        weights = model.weights()
        try:
            with torch.random.fork_rng([]):
                network = build_network(settings, view, len(inputs) > 1)
            network.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
        except RuntimeError:
            raise SimlogError(f"{origin} does not match its weights.", RETRAIN) from None
        return cls(network.eval(), view, manifest)

    @property
    def device(self) -> torch.device:
        return self.network.pixel_std.device

    def to(self, device: str) -> "Learner":
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self

    def examples(self, dataset: Dataset, split: str) -> Examples:
        channels = self.manifest.inputs.channels, self.manifest.outputs
        return read_examples(dataset, split, self.view, *channels)

    def normalize_by(self, examples: Examples) -> None:
        pixels = examples.pictures[examples.sample(256).rows].astype(np.float32)
        speed = examples.speed[examples.rows]
        self.network.pixel_mean.view(-1).copy_(torch.tensor(pixels.mean((0, 1, 2), np.float64)))
        self.network.pixel_std.fill_(max(float(pixels.std()), 1.0))
        self.network.speed_mean.fill_(float(speed.mean()))
        # A speed that hardly varied in training must not be blown up when it does.
        self.network.speed_std.fill_(float(max(speed.std(), 0.2 * abs(speed.mean()), 0.1)))

    @torch.no_grad()
    def predict(
        self, examples: Examples, driving: bool = False
    ) -> tuple[NDArray[np.float32], float]:
        """The controls at `examples.rows`, and the mean loss. Always in float32, as in driving.

        With `driving`, the controls are those that a car would get, which may be more careful.
        """
        self.network.eval()
        size = max(1, 2_000_000 // int(np.prod(self.view.shape)))
        controls, loss = [], 0.0
        for start in range(0, len(examples), size):
            batch = make_batch(examples, examples.rows[start : start + size], self.device)
            outputs = self.network(batch.image, batch.speed)
            given = self.network.drive(*batch[:2]) if driving else self.network.controls(outputs)
            controls.append(given.cpu().numpy())
            loss += float(self.network.loss(outputs, batch)) * len(outputs)
        return np.concatenate(controls), loss / len(examples)

    @torch.enable_grad()
    def saliency(self, pixels: Pixels, speed: NDArray[Any]) -> NDArray[np.float32]:
        """(rows, 2, height, width): how much each pixel sways steering and pedals, 0 to 1."""
        image = image_tensor(pixels, self.device).requires_grad_()
        outputs = self.network.eval()(image, torch.tensor(speed, device=self.device).float())
        slopes = [
            torch.autograd.grad(leaning.sum(), image, retain_graph=True)[0].abs().amax(1)
            for leaning in self.network.leanings(outputs)
        ]
        # Strides leave a checkerboard in the gradient.
        maps = torch.nn.functional.avg_pool2d(torch.stack(slopes, 1), 4, 1, 2)[..., 1:, 1:]
        maps = maps / maps.amax((2, 3), keepdim=True).clamp(min=1e-30)
        return cast(NDArray[np.float32], maps.cpu().numpy())
