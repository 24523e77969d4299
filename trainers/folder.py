"""Reading a model's folder. Nothing here needs PyTorch, so a viewer may call it."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from simlog.logger.fs.atomic import replacing
from simlog.logger.fs.locks import is_locked
from simlog.schemas.dataset import MANIFEST as DATASET_MANIFEST
from simlog.schemas.errors import SimlogError, require_extra
from simlog.schemas.model import MANIFEST, MODEL_FORMAT, CurvePoint, Evaluation, ModelManifest
from simlog.schemas.stored import Stored, parse_stored

if TYPE_CHECKING:
    from simlog.logger.dataset.loading import Dataset

WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.safetensors"
SEEN = "seen.arrow"
CURVES = "curves.jsonl"
EVALUATIONS = "evaluations"
EVALUATION = "evaluation.json"
LOCK = ".lock"
"""A training holds it until it ends, however it ends."""

RETRAIN = "Copy the folder again, or train the model again into a new one."


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def dataset_digest(dataset: "Dataset") -> str:
    """The manifest names every run and mapping and has train's statistics, so it is enough."""
    return digest((dataset.folder / DATASET_MANIFEST).read_bytes())


class Model:
    """A folder that `train` wrote, or is still writing. `manifest` is its model.json."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        path = self.folder / MANIFEST
        if not path.is_file():
            raise SimlogError(
                f"{folder} is not a model: it has no {MANIFEST}.",
                "Name the folder that `simlog train --out` wrote.",
            )
        self.manifest = parse_stored(ModelManifest, path, MODEL_FORMAT, SimlogError, RETRAIN)

    def __repr__(self) -> str:
        return f"Model({str(self.folder)!r})"

    def status(self) -> Literal["training", "interrupted", "unfinished", "done"]:
        """As it is now. `unfinished` is where the folder's permissions hide whether it trains."""
        if self.manifest.status == "done":
            return "done"
        try:
            if is_locked(self.folder / LOCK):
                return "training"
        except OSError:
            return "unfinished"
        self.manifest = Model(self.folder).manifest  # It may have finished just now.
        return "done" if self.manifest.status == "done" else "interrupted"

    def digest(self) -> str:
        """A hash of the weights."""
        return digest(self._weight_bytes())

    def _weight_bytes(self) -> bytes:
        if self.manifest.status != "done":
            raise SimlogError(
                f"{self.folder}: its training has not finished.",
                "Wait for it, or run the same `simlog train` again to resume it.",
            )
        try:
            return (self.folder / WEIGHTS).read_bytes()
        except OSError as error:
            raise SimlogError(f"{self.folder / WEIGHTS}: {error.strerror}.", RETRAIN) from None

    def verify(self) -> None:
        """Raise unless its training has finished, and its weights are undamaged."""
        self._verified_bytes()

    def _verified_bytes(self) -> bytes:
        path, data = self.folder / WEIGHTS, self._weight_bytes()
        if self.manifest.weights_digest not in (None, digest(data)):
            raise SimlogError(f"{path} is damaged, or is another training's.", RETRAIN)
        return data

    def weights(self) -> dict[str, NDArray[Any]]:
        """The arrays of a finished model, by name. No code is ever loaded from its folder."""
        require_extra("safetensors", "train")
        from safetensors import SafetensorError
        from safetensors.numpy import load

        path, data = self.folder / WEIGHTS, self._verified_bytes()
        try:
            return load(data)
        except (SafetensorError, KeyError, ValueError) as error:  # KeyError: not a numpy type.
            raise SimlogError(f"{path}: cannot be read: {error}.", RETRAIN) from None

    def curves(self) -> list[CurvePoint]:
        """A point for each epoch so far."""
        return read_curves(self.folder / CURVES)

    def evaluations(self) -> dict[Path, Evaluation]:
        """Saved evaluations by their folder, which also holds their plots."""
        found = {}
        for path in sorted((self.folder / EVALUATIONS).glob(f"*/{EVALUATION}")):
            with suppress(SimlogError):
                found[path.parent] = parse_stored(Evaluation, path, MODEL_FORMAT, SimlogError, "")
        return found


def evaluation_files(folder: Path) -> list[Path]:
    """The evaluation that is saved in a folder, and its plots. Any other file is the user's."""
    with suppress(SimlogError):
        saved = parse_stored(Evaluation, folder / EVALUATION, MODEL_FORMAT, SimlogError, "")
        return [folder / Path(name).name for name in (*saved.plots, EVALUATION)]
    return []


def remove_training(folder: Path) -> None:
    """Delete what a training and its evaluations wrote, all but the manifest."""
    for name in (CHECKPOINT, WEIGHTS, SEEN, CURVES):
        (folder / name).unlink(missing_ok=True)
    for own in (folder / EVALUATIONS).glob("*"):
        for path in evaluation_files(own):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            own.rmdir()


def open_model(folder: "str | Path | Model") -> Model:
    """Open the folder that `train` wrote. It needs no PyTorch, and works while training goes on."""
    return folder if isinstance(folder, Model) else Model(folder)


def read_curves(path: Path) -> list[CurvePoint]:
    """The whole lines of a curve log. The last may be half written, and is then skipped."""
    points = []
    with suppress(OSError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):
                points.append(CurvePoint.model_validate_json(line))
    return points


def write_stored(path: Path, stored: Stored) -> None:
    with replacing(path) as temporary:
        temporary.write_text(stored.model_dump_json(indent=1), encoding="utf-8")
