"""Training the estimator's ensembles: the precise one in two stages, and the robust one."""

from dataclasses import replace
from typing import Any

import numpy as np

from simlog.logger.signals.fields import Floats
from simlog.schemas.errors import UsageError
from simlog.schemas.model import CurvePoint
from simlog.trainers.folder import Model
from simlog.trainers.job import Training
from simlog.trainers.mlp.fitting import MAX_ROWS, Member, schedule, train_members
from simlog.trainers.mlp.kernels import GAUSSIAN, Singles
from simlog.trainers.mlp.network import Mlp
from simlog.trainers.mlp.whitening import USUAL_QUANTILE, whitening
from simlog.trainers.stability import observer
from simlog.trainers.stability.disturbances import disturbed
from simlog.trainers.stability.drives import (
    AY,
    ROLE_OF,
    ROLES,
    STEERING,
    Drives,
    six_sensors,
    straight_ahead,
)
from simlog.trainers.stability.members import Ensemble, history_features
from simlog.trainers.stability.observer import FEATURE_SOURCES, FEATURES, MIRROR
from simlog.trainers.stability.settings import EstimatorSettings
from simlog.trainers.stability.steering import steering_factor
from simlog.trainers.streaming.labelled import RESTARTED_SHARE

_RIDGE, _FINE_TUNING_RIDGE = 0.01, 0.1
_QUANTILE_ROWS = 30_000
_SIZE_FLOOR = 0.05
"""Keeps a speed that never varied in training from a huge whitened value when it does."""
_STAGES = ("trial", "final")
TRIAL, FINAL, _ROBUST = range(3)
_INITIAL = 1  # Sets the first weights' random numbers apart.
_ROBUST_MEMBERS, _ROBUST_ROWS, _ROBUST_STEPS = 2, 100_000, 600
"""A smaller train split is disturbed several times, up to these rows. The steps are an epoch's."""
_MAX_COPIES = 8
_FITTED_CAR_DECAY = 0.2
"""The robust networks' weight decay. With less, the seed matters more on the real car."""
_SAME_STEERING = 1.5
"""Within this factor, the steering for a curve differs by the road and the tyres, not the car."""


def examples(drives: Drives, random: np.random.Generator) -> tuple[Singles, Floats]:
    """Features and truth. Some rows come again with their history cut short, as after a gap."""
    rows = np.flatnonzero(drives.labelled)
    rows = np.sort(random.choice(rows, min(len(rows), MAX_ROWS), replace=False))
    again = rows[random.random(len(rows)) < RESTARTED_SHARE]
    cuts = drives.random_starts(random)
    restarted = history_features(replace(drives, starts=cuts), again)
    features = np.vstack([history_features(drives, rows), restarted])
    return features, drives.y[np.concatenate([rows, again])]


def fit_linear(white: Singles, y: Floats, ridge: float = _RIDGE) -> Floats:
    """The least-squares weights of the features that change sign in a mirror, and a constant."""
    used = np.append(MIRROR < 0, True)
    terms = np.column_stack([white[:, used[:-1]], np.ones(len(white), np.float32)])
    gram = (terms.T @ terms).astype(float) / len(terms) + ridge * np.eye(used.sum())
    linear = np.zeros((FEATURES + 1, y.shape[1]))
    linear[used] = np.linalg.solve(gram, terms.T @ y.astype(np.float32) / len(terms))
    return linear


def _new_ensemble(
    features: Singles, y: Floats, settings: EstimatorSettings, seed: list[int]
) -> Ensemble:
    outputs = y.shape[1]
    centre, whiten = whitening(features, _RIDGE, MIRROR, _SIZE_FLOOR)
    ensemble = Ensemble(centre, whiten, np.empty(0), np.empty(0), np.full(outputs + 1, np.inf))
    white = ensemble.whitened(features)
    ensemble.linear = fit_linear(white, y)
    ensemble.scales = (y - white @ ensemble.linear[:-1].astype(np.float32)).std(axis=0) + 1e-9
    sizes = [FEATURES, *settings.hidden, 2 * outputs]
    for number in range(settings.members):
        member = Mlp.he_normal(sizes, np.random.default_rng([*seed, number]))
        output_weights, _ = member.layers()[-1]
        output_weights *= 0.1  # Training starts near the linear model.
        ensemble.members.append(member)
    return ensemble


def converted(ensemble: Ensemble, parent: Model, drives: Drives) -> Ensemble:
    """A parent's ensemble, changed to read this dataset's sensors and give its outputs."""
    roles, sources = {ROLE_OF[name] for name in drives.inputs}, np.array(FEATURE_SOURCES)
    missing = np.isin(sources, list({"ax", "roll_rate", "steering"} - roles))
    # A sensor that is gone is replaced by its best linear guess from the others.
    kept, gone = ensemble.whiten[~missing], ensemble.whiten[missing]
    whiten = np.zeros_like(ensemble.whiten)
    whiten[~missing] = kept - kept @ np.linalg.pinv(gone) @ gone
    if factor := steering_factor(drives, parent.weights()["steering_gain"]):
        same_channel = set(drives.inputs) & set(ROLES["steering"]) <= {
            *parent.manifest.inputs.channels
        }
        if not (same_channel and 1 / _SAME_STEERING < factor < _SAME_STEERING):
            whiten[sources == "steering"] /= factor

    outputs = parent.manifest.outputs
    indices = [outputs.index(name) for name in drives.outputs]
    means_and_stds = [*indices, *(len(outputs) + index for index in indices)]
    return Ensemble(
        ensemble.centre,
        whiten,
        ensemble.linear[:, indices].copy(),
        ensemble.scales[indices],
        ensemble.usual[[*indices, -1]],
        [member.subset(list(range(FEATURES)), means_and_stds) for member in ensemble.members],
    )


def offsets(drives: Drives) -> Floats:
    """What the features of the steering and of ay read when these rows go straight ahead."""
    sensors, found = six_sensors(drives), np.zeros(FEATURES)
    for name, sensor in (("steering", STEERING), ("ay", AY)):
        found[FEATURE_SOURCES.index(name)] = straight_ahead(drives, sensors[sensor])
    return found


def inherited(parent: Model, drives: Drives) -> Ensemble:
    """The parent's precise ensemble."""
    stored = Ensemble.from_arrays(parent.weights(), len(parent.manifest.outputs))
    return converted(stored, parent, drives)


def _mirrored_residuals(
    ensemble: Ensemble, features: Singles, y: Floats
) -> tuple[Singles, Singles]:
    """What the networks read and learn: each row, and then its mirror image."""
    white = ensemble.whitened(features)
    residual = y - white @ ensemble.linear[:-1].astype(np.float32) - ensemble.linear[-1]
    residual /= ensemble.scales
    x = np.vstack([white, white])
    x[len(y) :] *= MIRROR.astype(np.float32)
    return x, np.vstack([residual, -residual]).astype(np.float32)


def _sample(features: Singles) -> Singles:
    return features[:: len(features) // _QUANTILE_ROWS + 1].copy()


def _set_usual(ensemble: Ensemble, features: Singles) -> None:
    ensemble.usual[:] = np.inf  # The uncertainty is then the disagreement alone.
    disagreement = ensemble.predict(features)[:, :, observer.UNCERTAINTY]
    measures = np.column_stack([disagreement, np.square(ensemble.whitened(features)).sum(axis=1)])
    ensemble.usual = np.quantile(measures, USUAL_QUANTILE, axis=0) + 1e-12


def train_stage(
    training: Training, stage: int, drives: Drives, monitored: Drives | None, state: Any
) -> Ensemble:
    """`state` is the checkpoint, which also carries what the trial stage found."""
    settings = training.settings
    seed = [training.manifest.seed, stage]
    features, y = examples(drives, np.random.default_rng(seed))
    if training.parent is None:
        ensemble = _new_ensemble(features, y, settings, [*seed, _INITIAL])
    else:
        ensemble = inherited(training.parent, drives)
        count, hidden = len(ensemble.members), ensemble.members[0].sizes[1:-1]
        if (count, hidden) != (settings.members, settings.hidden):
            raise UsageError(
                f"{training.parent.folder} has networks of another number or size.",
                f"Add --set members={count} --set hidden={','.join(map(str, hidden))}",
            )
        residual = y - ensemble.predict(features)[:, :, observer.MEAN]
        ensemble.linear += fit_linear(ensemble.whitened(features), residual, _FINE_TUNING_RIDGE)
    (x, targets), features = _mirrored_residuals(ensemble, features, y), _sample(features)
    monitored_features = None if monitored is None else history_features(monitored)

    def monitor(point: CurvePoint) -> None:
        if monitored is not None and monitored_features is not None:
            means = ensemble.predict(monitored_features)[:, :, observer.MEAN]
            monitored.report(point, "kept_back", means)

    members = [Member(network, x, targets, GAUSSIAN) for network in ensemble.members]
    train_members(training, members, len(y), _STAGES[stage], seed, state, monitor)
    _set_usual(ensemble, features)
    return ensemble


def train_robust(
    drives: Drives, settings: EstimatorSettings, seed: int, sensors_known: bool = False
) -> Ensemble:
    """An ensemble that has seen the rows as other sensors would measure them."""
    random = np.random.default_rng([seed, _ROBUST])
    drives = drives.thinned(MAX_ROWS)
    copies = min(-(-_ROBUST_ROWS // int(drives.labelled.sum())), _MAX_COPIES)
    copied = (disturbed(drives, random, sensors_known) for _ in range(copies))
    parts = zip(*(examples(one, random) for one in copied), strict=True)
    features, y = (np.vstack(part) for part in parts)
    biases = offsets(drives)
    features -= biases.astype(np.float32)  # A bias has no mirror image.
    settings = settings.model_copy(update={"members": _ROBUST_MEMBERS})
    ensemble = _new_ensemble(features, y, settings, [seed, _ROBUST, _INITIAL])
    (x, targets), features = _mirrored_residuals(ensemble, features, y), _sample(features)
    steps = min(max(len(y) // settings.batch, 1), _ROBUST_STEPS)
    decay = _FITTED_CAR_DECAY if sensors_known else settings.weight_decay
    for epoch in range(settings.epochs):
        rates = settings.learning_rate * schedule(
            (epoch + np.arange(steps) / steps) / settings.epochs
        )
        for network in ensemble.members:
            order = random.integers(0, len(x), steps * settings.batch)
            network.train_epoch(x, targets, order, settings.batch, rates, decay, GAUSSIAN)
    _set_usual(ensemble, features)
    ensemble.centre += biases
    return ensemble
