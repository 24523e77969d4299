"""Finding the driving that a model trained on in any dataset, under whatever ids and clocks."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from simlog.logger.dataset.folder import FINGERPRINTS, file_crc
from simlog.logger.dataset.loading import Dataset
from simlog.logger.fs.atomic import replacing
from simlog.schemas.errors import SimlogError
from simlog.schemas.recipe import Split
from simlog.trainers.folder import RETRAIN, SEEN, Model, dataset_digest
from simlog.trainers.sampled import SampledDataset
from simlog.trainers.seen import RunSpan

# The modules of `copies` load numba, which scoring a model on its own dataset may not need.
if TYPE_CHECKING:
    from simlog.logger.dataset.fingerprint_file import Trained


def training_fingerprints(dataset: Dataset, parent: Model | None) -> "Trained":
    """The fingerprints of what a model trains on: a train split, and whatever its parent saw."""
    from simlog.logger.dataset.fingerprint_file import dataset_fingerprints

    inherited = {} if parent is None else _model_fingerprints(parent)
    return inherited | {own: spans for own, spans in dataset_fingerprints(dataset).items() if spans}


def fingerprints_to_save(dataset: Dataset, parent: Model | None) -> "Trained | Path":
    """Those of a dataset that is too large to read stay in its file, which is then copied."""
    if isinstance(dataset, SampledDataset) and parent is None:
        path = dataset.folder / FINGERPRINTS
        if path.is_file() and file_crc(path) == dataset.manifest.file_crcs.get(FINGERPRINTS):
            return path
    return training_fingerprints(dataset, parent)


def save_fingerprints(folder: Path, fingerprints: "Trained | Path") -> None:
    from simlog.logger.dataset.fingerprint_file import write_fingerprints

    with replacing(folder / SEEN) as temporary:
        if isinstance(fingerprints, Path):
            shutil.copyfile(fingerprints, temporary)
        else:
            write_fingerprints(temporary, fingerprints)


def _model_fingerprints(model: Model) -> "Trained":
    """simlog 0.1 stored none, so they come from the model's dataset if that is still there."""
    from simlog.logger.dataset.fingerprint_file import read_fingerprints

    if (model.folder / SEEN).exists():
        stored = read_fingerprints(model.folder / SEEN, RETRAIN)
        return {own: spans for own, spans in stored.items() if spans}
    with suppress(SimlogError):
        dataset = Dataset(model.manifest.dataset)
        if dataset_digest(dataset) == model.manifest.dataset_digest:
            return training_fingerprints(dataset, None)
    return {}


def copied_spans(model: Model, dataset: Dataset, split: str) -> tuple[list[RunSpan], int]:
    """The spans of a split's runs that are the same driving as some that the model trained on.

    Also returns how many of the model's runs could not be looked for.
    """
    manifest = model.manifest
    if manifest.parent is None and manifest.dataset_digest == dataset_digest(dataset):
        return [], 0  # The builder has kept its splits apart.
    from simlog.logger.dataset.copies.matches import find_matches, spread
    from simlog.logger.dataset.fingerprint_file import dataset_fingerprints, fingerprints_from_rows

    seen = _model_fingerprints(model)
    runs = {run.id for run in dataset.manifest.runs if any(s.split == split for s in run.shares)}
    # Fingerprints that were made from rows share their keys only with others that were.
    stored = (model.folder / SEEN).exists()
    everything = dataset_fingerprints(dataset) if stored else fingerprints_from_rows(dataset)
    scored = [fingerprint for fingerprint in everything if fingerprint.run in runs]
    rules = Split.model_validate(dataset.manifest.recipe.get("split", {}))
    copies = spread(seen, find_matches([*seen, *scored], rules.separating_tags))
    spans = [(own.run, *span) for own in scored for span in copies.get(own, ())]
    return spans, len({run.id for run in manifest.seen} - {own.run for own in seen})
