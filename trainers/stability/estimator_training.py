"""Training the estimator, and adapting a trained one to another car with few labels or none."""

from dataclasses import replace
from typing import Any

import numpy as np

from simlog.logger.signals.fields import Floats
from simlog.schemas.errors import SimlogError
from simlog.schemas.progress import WarningText
from simlog.trainers.folder import Model
from simlog.trainers.job import Training
from simlog.trainers.mlp.fitting import COVERAGE
from simlog.trainers.stability import adaptation, calibration, ensemble, few_labels, observer
from simlog.trainers.stability.corrections import TERMS
from simlog.trainers.stability.drives import Drives, read_drives, sideslip_index
from simlog.trainers.stability.estimator import Estimator
from simlog.trainers.stability.fallback import Fallback
from simlog.trainers.stability.familiarity import least_limits
from simlog.trainers.stability.members import Ensemble, history_features
from simlog.trainers.stability.steering import steering_gradients
from simlog.trainers.streaming.fitness import MIN_TRAINING_ROWS, check_enough, models_sensors
from simlog.trainers.streaming.labelled import Flags

_MONITORED_ROWS = 15_000
_MAX_ADAPTING_ROWS, MIN_ADAPTING_S = 40_000, 20
_MAX_UNFAMILIAR = 0.5


def parents_fallback(parent: Model | None) -> Fallback | None:
    return Fallback.from_arrays(parent.weights(), len(parent.manifest.outputs)) if parent else None


def _driving(robust: Ensemble, drives: Drives) -> adaptation.Driving:
    output = sideslip_index(drives.outputs)
    predictions = robust.predict(history_features(drives))[:, output].copy()
    return adaptation.Driving(drives, predictions, drives.y[:, output].copy())


def _knows_the_car(parent: Model, drives: Drives) -> bool:
    """Whether it reads these very sensors, and finds most of their rows familiar."""
    inputs = parent.manifest.inputs
    if (inputs.channels, inputs.rate_hz) != (drives.inputs, drives.rate_hz):
        return False
    unfamiliar = Estimator(parent.manifest, parent.weights()).estimate(drives).unfamiliar
    return unfamiliar is not None and unfamiliar.mean() < _MAX_UNFAMILIAR


def _adapted(
    inherited: Fallback, parent: Model, drives: Drives, tyres_shown: bool
) -> tuple[Fallback, Floats]:
    """The parent's fallback, fitted to these rows, and its errors, or NaN."""
    robust, tuning = ensemble.converted(inherited.ensemble, parent, drives), inherited.tuning
    has_labels, errors = drives.labelled.sum() >= MIN_TRAINING_ROWS, np.full(len(drives), np.nan)
    if has_labels and inherited.adapted and _knows_the_car(parent, drives):
        # That parent may have seen far more of the car, so its filter stays just as it is.
        robust.whiten = inherited.ensemble.whiten
        steering, limits = inherited.steering, inherited.limits
    else:
        steering, limits = steering_gradients(drives), least_limits(adapted=True)
        robust.centre = np.where(observer.MIRROR < 0, ensemble.offsets(drives), robust.centre)
        everywhere = replace(drives, y=np.zeros_like(drives.y)).thinned(_MAX_ADAPTING_ROWS)
        tuning = adaptation.fit_unlabelled(_driving(robust, everywhere), tuning)
        tuning = tuning.changed(unknown_tyres=float(not tyres_shown))
    if has_labels:
        unknown = tuning.parameters["unknown_tyres"] * (1 - few_labels.evidence(drives))
        rows, tuning = drives.thinned(_MAX_ADAPTING_ROWS), tuning.changed(unknown_tyres=unknown)
        tuning, errors[drives.positions(rows)] = few_labels.fit_correction(
            _driving(robust, rows), tuning
        )
    return Fallback(robust, tuning, steering, limits, share=1.0, adapted=True), errors


def _new_fallback(training: Training, drives: Drives, sampled: Flags) -> tuple[Fallback, Floats]:
    """A fallback that has not trained on the `sampled` rows, and its errors there, or NaN."""
    known, seed = models_sensors(training.dataset), training.manifest.seed
    robust = ensemble.train_robust(drives.labelled_at(~sampled), training.settings, seed, known)
    driving = _driving(robust, drives.thinned(calibration.MAX_ROWS))
    tuning = adaptation.first_tuning(driving, known)
    rows = drives.labelled_at(sampled).thinned(calibration.MAX_ROWS)
    driving, errors = _driving(robust, rows), np.full(len(drives), np.nan)
    errors[drives.positions(rows)] = driving.estimate(tuning)[0] - driving.labels
    steering, adapted = steering_gradients(drives), few_labels.evidence(drives) < 1
    return Fallback(robust, tuning, steering, least_limits(adapted), adapted=adapted), errors


def _robust_share(precise: Floats, robust: Floats) -> float:
    """From both estimates' errors."""
    if not (known := np.isfinite(precise + robust)).any():
        return 0.0
    # Inverse variances suit independent errors. These are correlated, so the better gets more.
    precise_misfit, robust_misfit = (np.mean(e[known] ** 2) ** 2 + 1e-40 for e in (precise, robust))
    return float(precise_misfit / (precise_misfit + robust_misfit))


def _learn_labels(
    training: Training, drives: Drives, fallback: Fallback | None, errors: Floats, state: Any
) -> tuple[dict[str, Any], Fallback | None]:
    """The arrays of the precise estimate, and the fallback, whose `errors` decide its share.

    A trial ensemble shows what to expect on rows that it has not trained on.
    """
    motion, output = calibration.fit_motion(drives), sideslip_index(drives.outputs)
    sampled, hardest = calibration.hold_out(drives, np.random.default_rng(training.manifest.seed))
    if fallback is None and output >= 0:
        fallback, errors = _new_fallback(training, drives, sampled)
    if "noises" not in state:
        held_out, remaining = (
            drives.labelled_at(sampled | hardest),
            drives.labelled_at(~(sampled | hardest)),
        )
        trial = ensemble.train_stage(
            training, ensemble.TRIAL, remaining, held_out.thinned(_MONITORED_ROWS), state
        )
        rows = held_out.thinned(calibration.MAX_ROWS)
        noises = calibration.fit_noises(rows, trial.predict(history_features(rows)), motion)
        rows = drives.labelled_at(sampled).thinned(calibration.MAX_ROWS)
        factors, own_errors = calibration.fit_band_factors(
            rows, trial.predict(history_features(rows)), motion, noises
        )
        state = {"noises": noises, "factors": factors}
        if fallback:
            both = own_errors[:, output], errors[drives.positions(rows)]
            state["share"] = 1 - few_labels.evidence(drives) * (1 - _robust_share(*both))
    final = ensemble.train_stage(training, ensemble.FINAL, drives, None, state)
    arrays = {"noises": state["noises"], "band_factors": state["factors"]}
    arrays |= {"motion": motion, "band_guards": calibration.band_guards(drives)}
    return final.arrays() | arrays, fallback and replace(fallback, share=state.get("share", 0.0))


def _keep_precise(parent: Model, drives: Drives) -> dict[str, Any]:
    """The parent's arrays. With no labels they have no share in the sideslip."""
    stored, indices = parent.weights(), [parent.manifest.outputs.index(n) for n in drives.outputs]
    kept = {name: stored[name] for name in ("motion", "noises", "band_guards")}
    kept["band_factors"] = stored["band_factors"][indices]
    return ensemble.inherited(parent, drives).arrays() | kept


def _check_length(training: Training, drives: Drives) -> None:
    if (seconds := len(drives) / drives.rate_hz) < MIN_ADAPTING_S:
        raise SimlogError(
            f"{training.dataset.folder}: train has {seconds:.0f} s with every input, and adapting "
            f"without sideslip needs {MIN_ADAPTING_S}.",
            "Record more driving, with bends in both directions.",
        )
    if count := int(drives.labelled.sum()):
        training.notify(WarningText(f"only {count} rows have labels, too few to be used."))


def train(training: Training) -> dict[str, Any]:
    manifest, parent = training.manifest, training.parent
    drives = read_drives(training.dataset, "train", manifest.inputs.channels, manifest.outputs)
    fallback = parents_fallback(parent) if "sideslip" in drives.outputs else None
    has_labels = drives.labelled.sum() >= MIN_TRAINING_ROWS
    if fallback is None:
        check_enough(training.dataset, drives)
    elif not has_labels:
        _check_length(training, drives)
    state, errors = training.resume() or {}, np.empty(0)
    if parent and fallback:
        seconds, labelled = (n / drives.rate_hz for n in (len(drives), drives.labelled.sum()))
        training.notify(f"adapting to {seconds:,.0f} s of driving, {labelled:,.0f} s with labels")
        fallback, errors = _adapted(fallback, parent, drives, training.settings.tyres_shown)
    if parent and not has_labels:
        arrays = _keep_precise(parent, drives)
    else:
        arrays, fallback = _learn_labels(training, drives, fallback, errors, state)
    arrays["ensemble_tolerance"] = np.array([observer.ENSEMBLE_TOLERANCE])
    arrays["steering_gain"] = steering_gradients(drives)
    manifest.details["band_coverage"] = COVERAGE
    for key, row in zip(("keen_filter", "wary_filter"), arrays["noises"].tolist(), strict=True):
        manifest.details[key] = dict(zip(observer.NOMINAL_NOISES, row, strict=True))
    if fallback is None:
        return arrays

    rows = drives.thinned(calibration.MAX_ROWS) if has_labels else drives
    unlimited = replace(fallback, limits=np.inf * fallback.limits)
    model = Estimator(manifest, arrays | unlimited.arrays())
    *_, residuals = model.with_residuals(rows.x, rows.starts, np.zeros(model.state_size))
    fallback = fallback.limited(residuals)
    manifest.details["adaptive_filter"] = {
        "share": fallback.share,
        "residual_limits": fallback.limits.tolist(),
        "parameters": {**fallback.tuning.parameters},
        "weights": dict(zip(TERMS, fallback.tuning.weights.tolist(), strict=True)),
        "correction": dict(zip(TERMS, fallback.tuning.correction.tolist(), strict=True)),
    }
    return arrays | fallback.arrays()
