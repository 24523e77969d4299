"""Reading a model's folder. Nothing here needs PyTorch, so a viewer may call it."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from simlog.logger.store.atomic import replacing
from simlog.schemas.errors import SimlogError, require_extra
from simlog.schemas.model import MODEL_FORMAT, CurvePoint, Evaluation, ModelManifest
from simlog.schemas.stored import Stored, parse_stored

MANIFEST = "model.json"
WEIGHTS = "weights.safetensors"
CHECKPOINT = "checkpoint.safetensors"
CURVES = "curves.jsonl"
EVALUATIONS = "evaluations"
EVALUATION = "evaluation.json"

RETRAIN = "Copy the folder again, or train the model again."


class Model:
    """A folder that `train` wrote, or is still writing."""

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

    def digest(self) -> str:
        return hashlib.sha256(self._weights_path().read_bytes()).hexdigest()[:16]

    def _weights_path(self) -> Path:
        if self.manifest.status != "done":
            raise SimlogError(
                f"{self.folder}: its training has not finished.",
                "Wait for it, or run the same `simlog train` again to resume it.",
            )
        return self.folder / WEIGHTS

    def weights(self) -> dict[str, NDArray[Any]]:
        require_extra("safetensors", "train")
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        path = self._weights_path()
        try:
            return load_file(path)
        except (SafetensorError, OSError) as error:
            raise SimlogError(f"{path}: cannot be read: {error}.", RETRAIN) from None

    def curves(self) -> list[CurvePoint]:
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
    for name in (CHECKPOINT, WEIGHTS, CURVES):
        (folder / name).unlink(missing_ok=True)
    for own in (folder / EVALUATIONS).glob("*"):
        for path in evaluation_files(own):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            own.rmdir()


def open_model(folder: "str | Path | Model") -> Model:
    return folder if isinstance(folder, Model) else Model(folder)


def read_curves(path: Path) -> list[CurvePoint]:
    """The whole lines of a curve log. The last may be half written, and is then passed over."""
    points = []
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):
                points.append(CurvePoint.model_validate_json(line))
    return points


def write_stored(path: Path, stored: Stored) -> None:
    with replacing(path) as temporary:
        temporary.write_text(stored.model_dump_json(indent=1), encoding="utf-8")
