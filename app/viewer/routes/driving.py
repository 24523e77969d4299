"""The routes of the Driving view. They run the model again, so that a drive pays nothing."""

import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from simlog.schemas.errors import NotFoundError, SimlogError
from simlog.schemas.userfiles import validate
from simlog.trainers.folder import WEIGHTS, Model
from simlog.viewer.browse.frames import frame_pixels, speed_at_frame
from simlog.viewer.browse.stamps import file_stamp
from simlog.viewer.browse.workspace import Workspace
from simlog.viewer.routes.requests import Count

if TYPE_CHECKING:
    from simlog.trainers.driving.policy import ExplainablePolicy
    from simlog.trainers.driving.view import View

_POLICY_LOCK = threading.Lock()
_MIN_OPACITY = 0.45
"""Of the heat map, where the saliency is zero."""


@lru_cache(maxsize=256)
def _digest(folder: Path, stamp: str) -> str:
    return Model(folder).digest()


@lru_cache(maxsize=4)
def _preprocessing(folder: Path, digest: str) -> "View":
    """Unlike the policy, this needs no PyTorch."""
    from simlog.trainers.driving.view import View

    return validate(View, Model(folder).manifest.details.get("preprocessing"), str(folder))


@lru_cache(maxsize=2)
def _policy(folder: Path, digest: str) -> "ExplainablePolicy":
    from simlog.trainers.driving import load_policy

    if plugin := Model(folder).manifest.plugin:
        raise SimlogError(
            f"saliency needs the class {plugin.name}, and the viewer runs no plugin.",
            "`simlog evaluate MODEL DATASET --plugin FILE` plots it.",
        )
    return load_policy(folder)


def _find_model(workspace: Workspace, run_id: str) -> tuple[Path, str]:
    """The folder and digest of the weights that drove a run, wherever they have been moved."""
    drive = workspace.loader(run_id).reader.manifest.details.get("drive")
    if not isinstance(drive, dict) or not drive.get("model_digest"):
        raise SimlogError("no saved model drove this run.", "Open a run of `simlog drive`.")
    for name, folder in workspace.index()["models"].items():
        with suppress(SimlogError, OSError):
            digest = _digest(folder, file_stamp(folder / WEIGHTS))
            if digest == drive["model_digest"]:
                return workspace.path("models", name), digest
    raise NotFoundError(
        f'the model that drove, "{drive.get("model")}", is not here or has been retrained.',
        "Name its folder after `simlog view`.",
    )


def model_input(workspace: Workspace, run: str, row: Count) -> Image.Image:
    preprocess = _preprocessing(*_find_model(workspace, run))
    pixels = preprocess(frame_pixels(workspace.loader(run), row))
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def saliency(workspace: Workspace, run: str, row: Count) -> Image.Image:
    from matplotlib import colormaps

    model, loader = _find_model(workspace, run), workspace.loader(run)
    frame = frame_pixels(loader, row)
    with _POLICY_LOCK:
        policy = _policy(*model)
        weights = policy.saliency(frame, speed_at_frame(loader, row))
        gray = policy.transformed(frame).mean(axis=2, keepdims=True)
    heat = colormaps["inferno"](weights, bytes=True)[..., :3]
    opacity = _MIN_OPACITY + (1 - _MIN_OPACITY) * weights[..., None]
    return Image.fromarray((opacity * heat + (1 - opacity) * gray).astype(np.uint8))
