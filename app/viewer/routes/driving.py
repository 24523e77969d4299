"""The routes of the Driving view. The viewer runs the model again, so that a drive never does."""

import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from starlette.routing import Route

from simlog.schemas.errors import SimlogError
from simlog.schemas.userfiles import validate
from simlog.trainers.folder import WEIGHTS, Model
from simlog.viewer.browse.incremental import file_stamp
from simlog.viewer.browse.loader import Traces
from simlog.viewer.browse.plots import picture, speed_at_frame
from simlog.viewer.browse.workspace import Folders
from simlog.viewer.routes.responses import as_png, opened_picture, route
from simlog.viewer.routes.runs import Count

if TYPE_CHECKING:
    from simlog.trainers.driving.policy import Explaining, Pixels
    from simlog.trainers.driving.view import View

_ONE_AT_A_TIME = threading.Lock()


@lru_cache(maxsize=256)
def _digest(folder: Path, stamp: str) -> str:
    return Model(folder).digest()


@lru_cache(maxsize=4)
def _view(folder: Path, digest: str) -> "View":
    """It needs no PyTorch."""
    from simlog.trainers.driving.view import View

    return validate(View, Model(folder).manifest.details.get("preprocessing"), str(folder))


@lru_cache(maxsize=2)
def _policy(folder: Path, digest: str) -> "Explaining":
    from simlog.trainers.driving import load_policy

    return load_policy(folder)


def _model_of(folders: Folders, traces: Traces) -> tuple[Path, str]:
    """By its weights, so that a model that was moved is found and one trained anew is not."""
    drive = traces.reader.manifest.details.get("drive")
    if not (isinstance(drive, dict) and (digest := drive.get("model_digest"))):
        raise SimlogError("no saved model drove this run.", "Open a run of `simlog drive`.")
    for name, folder in folders.found()["models"].items():
        with suppress(SimlogError, OSError):
            if _digest(folder, file_stamp(folder / WEIGHTS)) == digest:
                return folders.path("models", name), str(digest)
    raise SimlogError(
        f'the model that drove, "{drive.get("model")}", is not here or has been trained anew.',
        "Name its folder after `simlog view`.",
    )


def _pixels(traces: Traces, row: int) -> "Pixels":
    with opened_picture(picture(traces, row)) as image:
        return np.asarray(image.convert("RGB"))


def _png(pixels: "Pixels") -> bytes:
    return as_png(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def routes(folders: Folders) -> list[Route]:
    def transformed(run: str, row: Count) -> bytes:
        traces = folders.traces(run)
        return _png(_view(*_model_of(folders, traces))(_pixels(traces, row)))

    def saliency(run: str, row: Count) -> bytes:
        from matplotlib import colormaps

        traces = folders.traces(run)
        model, frame = _model_of(folders, traces), _pixels(traces, row)
        with _ONE_AT_A_TIME:
            policy = _policy(*model)
            share = policy.saliency(frame, speed_at_frame(traces, row))[..., None]
            gray = policy.transformed(frame).mean(axis=2, keepdims=True)
        heat = colormaps["inferno"](share[..., 0], bytes=True)[..., :3]
        cover = 0.45 + 0.55 * share  # The picture shows through where little depends on it.
        return _png((cover * heat + (1 - cover) * gray).astype(np.uint8))

    return [route("input", transformed), route("saliency", saliency)]
