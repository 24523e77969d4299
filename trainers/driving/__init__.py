"""Models that turn camera frames into controls."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from simlog.trainers.driving.model_policy import ModelPolicy
    from simlog.trainers.folder import Model


def load_policy(model: "Model | str | Path", device: str = "cpu") -> "ModelPolicy":
    """A trained driving model, ready to turn frames into controls with `act(frame, speed)`.

    That gives the steering in the channel `policy.steering`, and the throttle and the brake from
    0 to 1. `device` is as for `train`.
    """
    from simlog.schemas.errors import require_extra

    require_extra("torch", "train")
    from simlog.trainers.device import choose_device
    from simlog.trainers.driving.model import DrivingModel
    from simlog.trainers.driving.model_policy import ModelPolicy
    from simlog.trainers.folder import open_model

    return ModelPolicy(DrivingModel.load(open_model(model)).to(choose_device(device).name))
