"""The paper's last model: ResNet-18 on grayscale, choosing a steering bucket and a pedal."""

from logging import ERROR
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from simlog.schemas.errors import SimlogError, require_extra
from simlog.trainers.driving.controls import BRAKE, BUCKET_DEG, BUCKETS, PEDALS, RANGE_DEG, THROTTLE
from simlog.trainers.driving.networks import DrivingNetwork, FrameBatch

_SHAPE = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}


class PaperResNet(DrivingNetwork):
    def __init__(self) -> None:
        require_extra("transformers", "train")
        from transformers import ResNetConfig, ResNetModel

        super().__init__(colours=1)
        self.backbone = ResNetModel(ResNetConfig.from_dict(_SHAPE | {"num_channels": 1}))
        self.head = nn.Sequential(
            nn.Linear(512 + 1, 256), nn.ReLU(), nn.Linear(256, BUCKETS + len(PEDALS))
        )

    def load_pretrained(self, source: str) -> None:
        """Start the backbone from a model on the Hugging Face hub, or in a folder."""
        from transformers import ResNetModel
        from transformers.utils import logging

        verbosity = logging.get_verbosity()
        logging.set_verbosity(ERROR)  # It would report the unused classifier.
        remedy = "Name one such as microsoft/resnet-18, or a folder with its files."
        try:
            loaded: Any = ResNetModel.from_pretrained(
                source, use_safetensors=True, output_loading_info=True
            )
        except (OSError, ValueError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise SimlogError(f"{source}: its weights cannot be loaded: {cause}", remedy) from None
        finally:
            logging.set_verbosity(verbosity)
        pretrained, loading = loaded
        weights = pretrained.state_dict()
        first = "embedder.embedder.convolution.weight"
        weights[first] = weights[first].sum(1, keepdim=True)  # As for gray in all three colours.
        expected = {name: weight.shape for name, weight in self.backbone.state_dict().items()}
        if loading["missing_keys"] or {name: w.shape for name, w in weights.items()} != expected:
            raise SimlogError(f"{source} is not a ResNet-18 in the format of transformers.", remedy)
        self.backbone.load_state_dict(weights)

    def outputs(self, image: Tensor, speed: Tensor) -> Tensor:
        features = self.backbone(image).last_hidden_state.mean((2, 3))
        with torch.autocast(image.device.type, enabled=False):
            outputs: Tensor = self.head(torch.cat([features.float(), speed], 1))
            return outputs

    def loss(self, outputs: Tensor, batch: FrameBatch) -> Tensor:
        steering = functional.cross_entropy(outputs[:, :BUCKETS], batch.bucket)
        return steering + functional.cross_entropy(outputs[:, BUCKETS:], batch.pedal)

    def controls(self, outputs: Tensor) -> Tensor:
        steering = (outputs[:, :BUCKETS].argmax(1) + 0.5) * BUCKET_DEG - RANGE_DEG
        pedal = outputs[:, BUCKETS:].argmax(1)
        return torch.stack([steering, (pedal == THROTTLE).float(), (pedal == BRAKE).float()], 1)

    def saliency_targets(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        buckets = torch.arange(BUCKETS, device=outputs.device)
        pedals = outputs[:, BUCKETS:]
        steering = (outputs[:, :BUCKETS].softmax(1) * buckets).sum(1)
        return steering, pedals[:, THROTTLE] - pedals[:, BRAKE]
