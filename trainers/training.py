"""Training any model into a folder, so that a killed training goes on where it was."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from simlog.logger.dataset.loading import Dataset, open_dataset
from simlog.logger.fs.atomic import disk_errors
from simlog.logger.fs.locks import clear_abandoned, try_lock
from simlog.logger.fs.outputs import refuse_foreign_folder, refuse_loss
from simlog.schemas.channels import ACCELERATIONS
from simlog.schemas.errors import SimlogError, UsageError, require_extra
from simlog.schemas.model import MANIFEST, InputMeaning, ModelManifest
from simlog.schemas.progress import Notify, Progress, quiet
from simlog.schemas.userfiles import UserModel, validate
from simlog.trainers import folder as names
from simlog.trainers.checkpoint import save_arrays
from simlog.trainers.device import device_name
from simlog.trainers.folder import Model, dataset_digest, digest, open_model, write_stored
from simlog.trainers.job import Request, Training
from simlog.trainers.predictions import read_rows, typed_names
from simlog.trainers.registry import family_name, family_of, model_name
from simlog.trainers.sampled import SampledDataset, within_memory
from simlog.trainers.scores import refuse_reserved
from simlog.trainers.scoring.baselines import fit_baselines
from simlog.trainers.seen import seen_runs
from simlog.trainers.seen_copies import fingerprints_to_save, save_fingerprints
from simlog.trainers.user_models import MODELS, UserClass, blaming, registered

_MAX_ROWS = "max_rows"


def _identity(manifest: ModelManifest) -> dict[str, object]:
    """What makes two trainings the same, by the word for each part."""
    return {
        "model": manifest.model,
        "version of the plugin": manifest.plugin and manifest.plugin.digest,
        "seed": manifest.seed,
        "setting": manifest.settings,
        "dataset": manifest.dataset_digest,
        "starting model": manifest.parent_digest,
        "input": manifest.inputs.channels,
        "target": manifest.outputs,
        "limit of rows": manifest.details.get(_MAX_ROWS),
    }


def _default_model(dataset: Dataset, parent: Model | None, targets: list[str] | None) -> str:
    if parent:
        return parent.manifest.model
    if targets:
        return "regressor"
    return "driver" if "frame" in dataset.channels else "estimator"


def _input_meaning(dataset: Dataset, channels: list[str], outputs: list[str]) -> InputMeaning:
    source = dataset.manifest
    timing = {name: source.timing[name] for name in channels if name in source.timing}
    return InputMeaning(
        channels=channels,
        custom={name: known for name, known in source.custom.items() if name in channels + outputs},
        recipe_custom=dataset.recipe_custom(channels + outputs),
        units={name: dataset.channel(name).unit for name in channels},
        rate_hz=source.rate_hz,
        lookahead=source.lookahead,
        latency_s=max((known.latency_s for known in timing.values()), default=source.latency_s),
        timing=timing,
        delay_s=source.delay_s,
        gravity=source.gravity if set(channels) & set(ACCELERATIONS) else None,
    )


def _settings(
    model: str, own: UserClass | None, typed: Mapping[str, Any], parent: Model | None
) -> UserModel:
    """Those of a user's constructor shape the network, so fine-tuning keeps the parent's."""
    known = family_of(model).settings(model)
    known = own.settings(known) if own else known
    given = {key.replace("-", "_"): value for key, value in typed.items()}
    try:
        chosen = validate(known, given, f"settings of {model}")
    except SimlogError as error:
        raise UsageError(error.problem, error.remedy) from None
    if own and parent:
        for name in own.own_settings().keys() & parent.manifest.settings.keys():
            value = parent.manifest.settings[name]
            if name in chosen.model_fields_set and getattr(chosen, name) != value:
                raise UsageError(f"{parent.folder} has {name}={value}.", "Leave that setting out.")
            setattr(chosen, name, value)
    return chosen


def train(
    dataset: Dataset | str | Path,
    model: str | None = None,
    *,
    out: str | Path,
    inputs: Sequence[str] | None = None,
    targets: Sequence[str] | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    start_from: Model | str | Path | None = None,
    device: str = "auto",
    max_rows: int | None = None,
    force: bool = False,
    progress: Progress = quiet,
    notify: Notify = quiet,
) -> Model:
    """Train a model on a dataset's train split, into the folder `out`.

    `model` is regressor, estimator, paper-mlp, ekf, driver, paper-cnn, paper-cnn-speed,
    paper-resnet, or a name given to `register_model`. The default is that of `start_from`, a model
    to fine-tune; else regressor if there are `targets`, driver for a dataset with frames, and
    estimator for any other. `inputs` and `targets` name channels, and a target may be a numeric
    tag. `settings` are those of `--set`, such as `{"epochs": 30}`.
    `device` is auto, cpu, cuda, cuda:N or mps, and matters to the driving models alone.
    The others read a sample of a train split with over `max_rows` rows, by default 4 million.

    The same call again resumes a training that was cut short, or returns the finished model.
    Another model in `out` is replaced only with `force`.
    """
    require_extra("safetensors", "train")
    source = open_dataset(dataset)
    parent = None if start_from is None else open_model(start_from)
    inputs, targets = typed_names(inputs, "inputs"), typed_names(targets, "targets")
    if parent:
        family_of(parent)
    name = model_name(model or _default_model(source, parent, targets))
    folder, device = Path(out), device_name(device)
    if parent and parent.manifest.model != name:
        raise UsageError(
            f"{parent.folder} holds the model {parent.manifest.model}, and not {name}.",
            "Leave out --model.",
        )
    if parent and parent.folder.resolve() == folder.resolve():
        raise UsageError(f"{folder} is the model to start from.", "Name another folder in --out.")
    if not 0 <= seed < 2**32:
        raise UsageError(f"the seed {seed} is out of range.", f"Choose one from 0 to {2**32 - 1}.")
    if not source.manifest.splits["train"].rows:
        raise SimlogError(f"{source.folder}: train has no rows.", "Give it a share in the recipe.")

    family = family_of(name)
    own = None if name in MODELS else registered()[name]
    chosen = _settings(name, own, settings or {}, parent)
    if family_name(name) != "driving":  # Frames are read from a memory map, batch by batch.
        read = inputs or (parent.manifest.inputs.channels if parent else [])
        learnt = targets or (parent.manifest.outputs if parent else ["roll", "sideslip"])
        source = within_memory(source, read, learnt, max_rows)
    inputs, outputs = family.channels(Request(name, source, chosen, parent, inputs, targets))
    refuse_reserved(outputs)
    source.refuse_swapped([*inputs, *outputs])
    statistics = source.manifest.statistics
    manifest = ModelManifest(
        model=name,
        family=family_name(name),
        plugin=own.record() if own else None,
        seed=seed,
        settings=chosen.model_dump(mode="json"),
        dataset=str(source.folder.resolve()),
        dataset_digest=dataset_digest(source),
        parent=str(parent.folder.resolve()) if parent else None,
        parent_digest=parent.digest() if parent else None,
        device="",
        inputs=_input_meaning(source, inputs, outputs),
        outputs=outputs,
        normalization={key: statistics[key] for key in (*inputs, *outputs) if key in statistics},
        seen=seen_runs(source, parent.manifest.seen if parent else ()),
    )
    if isinstance(source, SampledDataset):
        manifest.details[_MAX_ROWS], whole = source.max_rows, source.manifest.splits["train"].rows
        notify(f"reading up to {source.max_rows:,} of train's {whole:,} rows, from random runs")
    given = chosen.model_dump(exclude_defaults=True)
    defaults = {name: value for name, value in manifest.settings.items() if name not in given}
    with _claimed(folder, manifest, defaults, force) as begin:
        if begin is None:
            Model(folder).weights()
            notify(f"{folder} already holds this model, trained to the end")
        else:
            training = Training(
                folder, source, manifest, chosen, parent, device, progress, notify, begin
            )
            driving = fingerprints_to_save(source, parent)
            with blaming(manifest):
                weights = family.train(training)
            save_arrays(folder / names.WEIGHTS, weights)
            rows = read_rows(source, "train", [*inputs, *outputs])
            manifest.baselines = fit_baselines(rows, inputs, outputs, manifest.ahead)
            save_fingerprints(folder, driving)
            manifest.status = "done"
            manifest.weights_digest = digest((folder / names.WEIGHTS).read_bytes())
            write_stored(folder / MANIFEST, manifest)
        (folder / names.CHECKPOINT).unlink(missing_ok=True)
    return Model(folder)


@contextmanager
def _claimed(
    folder: Path, manifest: ModelManifest, defaults: dict[str, Any], force: bool
) -> Iterator[Callable[[], None] | None]:
    """Lock the folder, and yield `Training.begin`, or None if this training has finished.

    A setting that an earlier release lacked is no change while it is among `defaults`.
    """
    path = folder / MANIFEST
    with disk_errors(folder, "The last checkpoint is kept."):
        if path.is_file():
            Model(folder)  # Another program's model.json is refused before a lock is left there.
        else:
            refuse_foreign_folder(folder, "model", ignored=re.escape(names.LOCK))
        folder.mkdir(parents=True, exist_ok=True)
        # `Model.status` takes the lock for a moment.
        if (lock := try_lock(folder / names.LOCK, wait_s=1)) is None:
            raise SimlogError(f"{folder}: another process is training there.", "Wait for it.")
        try:
            clear_abandoned(folder)
            earlier = Model(folder).manifest if path.is_file() else None
            before = _identity(earlier or manifest)
            before["setting"] = defaults | (earlier or manifest).settings
            changed = [word for word, part in _identity(manifest).items() if part != before[word]]
            # A training that was killed before its first checkpoint has nothing to lose.
            has_work = any((folder / name).exists() for name in (names.WEIGHTS, names.CHECKPOINT))
            if changed and has_work:
                refuse_loss(folder, f"holds a training with another {changed[0]}", force)

            def replace() -> None:
                names.remove_training(folder)
                write_stored(path, manifest)

            if earlier and (changed or force):
                yield replace
            elif earlier and earlier.status == "done" and has_work:
                yield None
            else:
                yield lambda: write_stored(path, manifest)
        finally:
            lock.release()
