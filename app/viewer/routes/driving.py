"""The routes of the Driving view. They run the model again, so that a drive pays nothing."""

import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from simlog.schemas.errors import SimlogError
from simlog.schemas.userfiles import validate
from simlog.trainers.folder import WEIGHTS, Model
from simlog.viewer.browse.frames import frame_pixels, speed_at_frame
from simlog.viewer.browse.incremental import file_stamp
from simlog.viewer.browse.workspace import Workspace
from simlog.viewer.errors import NotFoundError
from simlog.viewer.routes.queries import FrameQuery, parse_query, workspace_of
from simlog.viewer.routes.responses import png_response

if TYPE_CHECKING:
    from simlog.trainers.driving.policy import Explaining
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
def _policy(folder: Path, digest: str) -> "Explaining":
    from simlog.trainers.driving import load_policy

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


def model_input(request: Request) -> Response:
    query, workspace = parse_query(request, FrameQuery), workspace_of(request)
    preprocess = _preprocessing(*_find_model(workspace, query.run))
    pixels = preprocess(frame_pixels(workspace.loader(query.run), query.row))
    return png_response(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def saliency(request: Request) -> Response:
    from matplotlib import colormaps

    query, workspace = parse_query(request, FrameQuery), workspace_of(request)
    model, loader = _find_model(workspace, query.run), workspace.loader(query.run)
    frame = frame_pixels(loader, query.row)
    with _POLICY_LOCK:
        policy = _policy(*model)
        weights = policy.saliency(frame, speed_at_frame(loader, query.row))
        gray = policy.transformed(frame).mean(axis=2, keepdims=True)
    heat = colormaps["inferno"](weights, bytes=True)[..., :3]
    opacity = _MIN_OPACITY + (1 - _MIN_OPACITY) * weights[..., None]
    return png_response(Image.fromarray((opacity * heat + (1 - opacity) * gray).astype(np.uint8)))


ROUTES = [Route("/input", model_input), Route("/saliency", saliency)]
