"""Training the estimator: a trial ensemble to calibrate on, and then the final one on all rows."""

from typing import Any

import numpy as np

from simlog.logger.signals.fields import Floats
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.model import CurvePoint
from simlog.trainers.folder import Model
from simlog.trainers.job import Training
from simlog.trainers.stability import calibration, kernels, observer
from simlog.trainers.stability.drives import ROLE_OF, Drives, Flags, training_drives
from simlog.trainers.stability.estimator import Ensemble
from simlog.trainers.stability.kernels import Ints, Singles
from simlog.trainers.stability.network import Network
from simlog.trainers.stability.observer import FEATURE_SOURCES, FEATURES, MIRROR, NOISES
from simlog.trainers.stability.predictor import role_columns
from simlog.trainers.stability.settings import EstimatorSettings

MAX_ROWS = 1_000_000
"""A larger train split is sampled, after its history has been filtered."""
_RESTART_S = 8.0
_RIDGE = 0.01
_CHUNK = 65_536
_STAGES = ("trial", "final")


def history_features(
    drives: Drives, starts: Flags | None = None, rows: Ints | None = None
) -> Singles:
    """The features of all rows, or of the sorted `rows`. Those of other rows are never held."""
    starts = drives.starts if starts is None else starts
    rows = np.arange(len(drives)) if rows is None else rows
    rules = role_columns(drives.inputs), 1 / drives.rate_hz, np.zeros(observer.HISTORY_SIZE)
    features = np.empty((len(rows), FEATURES), np.float32)
    for first in range(0, len(drives), _CHUNK):
        part, kept = (
            slice(first, first + _CHUNK),
            slice(*rows.searchsorted([first, first + _CHUNK])),
        )
        features[kept] = observer.features_of(drives.x[part], starts[part], *rules)[
            rows[kept] - first
        ]
    return features


def examples(drives: Drives, random: np.random.Generator) -> tuple[Singles, Floats]:
    """Features and truth. Some rows come again with their history cut short, as after a gap."""
    rows = np.flatnonzero(drives.labelled)
    rows = np.sort(random.choice(rows, min(len(rows), MAX_ROWS), replace=False))
    again = rows[random.random(len(rows)) < 0.25]
    cuts = drives.starts | (random.random(len(drives)) < 1 / (_RESTART_S * drives.rate_hz))
    features = np.vstack(
        [history_features(drives, None, rows), history_features(drives, cuts, again)]
    )
    return features, drives.y[np.concatenate([rows, again])]


def whitening(features: Singles) -> tuple[Floats, Floats]:
    """A centre and a matrix that decorrelate the features, and that commute with mirroring."""
    centre = np.where(MIRROR > 0, features.mean(axis=0, dtype=float), 0)
    centred = features - centre.astype(np.float32)
    moments = (centred.T @ centred).astype(float) / len(features) * np.equal.outer(MIRROR, MIRROR)
    # The floor keeps a speed that never varied in training from counting as vast when it does.
    sizes = np.sqrt(np.diag(moments)) + 0.05 * np.abs(centre)
    inverse = np.divide(1, sizes, out=np.zeros(FEATURES), where=sizes > 1e-9)
    strengths, axes = np.linalg.eigh(moments * np.outer(inverse, inverse))
    return centre, inverse[:, None] * (axes / np.sqrt(strengths + _RIDGE)) @ axes.T


def fit_linear(white: Singles, y: Floats, ridge: float = _RIDGE) -> Floats:
    """The least-squares weights of the features that change sign in a mirror, and a constant."""
    used = np.append(MIRROR < 0, True)
    terms = np.column_stack([white[:, used[:-1]], np.ones(len(white), np.float32)])
    gram = (terms.T @ terms).astype(float) / len(terms) + ridge * np.eye(used.sum())
    linear = np.zeros((FEATURES + 1, y.shape[1]))
    linear[used] = np.linalg.solve(gram, terms.T @ y.astype(np.float32) / len(terms))
    return linear


def steering_gain(drives: Drives) -> Floats:
    """Steering for each unit of curvature: the wheelbase times the steering ratio, roughly."""
    sensors = calibration.six_sensors(drives)
    curvature = sensors[observer.YAW_RATE] / np.maximum(sensors[observer.VX], observer.MIN_SPEED)
    return np.array([sensors[observer.STEERING] @ curvature / (curvature @ curvature + 1e-12)])


def _fresh(features: Singles, y: Floats, settings: EstimatorSettings, seed: list[int]) -> Ensemble:
    outputs = y.shape[1]
    made = Ensemble(*whitening(features), np.empty(0), np.empty(0), np.full(outputs + 1, np.inf))
    white = made.whitened(features)
    made.linear = fit_linear(white, y)
    made.scales = (y - white @ made.linear[:-1].astype(np.float32)).std(axis=0) + 1e-9
    for member in range(settings.members):
        random = np.random.default_rng([*seed, member])
        made.members.append(Network.he([FEATURES, *settings.hidden, 2 * outputs], random))
        made.members[-1].layers()[-1][0][:] *= 0.1
    return made


def _inherited(parent: Model, drives: Drives, features: Singles, y: Floats) -> Ensemble:
    """The parent's ensemble, made to read this dataset's sensors and give its outputs."""
    arrays, theirs = parent.weights(), parent.manifest.outputs
    made = Ensemble.from_arrays(arrays, len(theirs))
    roles, sources = {ROLE_OF[name] for name in drives.inputs}, np.array(FEATURE_SOURCES)
    lost = np.isin(sources, list({"ax", "roll_rate", "steering"} - roles))
    # A sensor that is gone is replaced by its best linear guess from the others.
    kept = made.whiten[~lost]
    made.whiten = np.zeros_like(made.whiten)
    basis = np.linalg.pinv(arrays["whiten"][lost]) @ arrays["whiten"][lost]
    made.whiten[~lost] = kept - kept @ basis
    if (gain := steering_gain(drives)[0]) and (former := arrays["steering_gain"][0]):
        made.whiten[sources == "steering"] *= former / gain

    places = [theirs.index(name) for name in drives.outputs]
    made.linear, made.scales = made.linear[:, places].copy(), made.scales[places]
    made.usual = np.full(len(places) + 1, np.inf)
    for number, member in enumerate(made.members):
        *hidden, (last, bias) = member.layers()
        rows = [*places, *(len(theirs) + place for place in places)]
        made.members[number] = Network([*member.sizes[:-1], len(rows)])
        made.members[number].assign([*hidden, (last[rows], bias[rows])])
    made.linear += fit_linear(made.whitened(features), y - made.verdicts(features)[:, :, 0], 0.1)
    return made


def _teach(
    training: Training, stage: int, drives: Drives, watched: Drives | None, state: Any
) -> Ensemble:
    """`state` is the checkpoint, which also carries what the trial stage found."""
    settings = training.settings
    seed = [training.manifest.seed, stage]
    features, y = examples(drives, np.random.default_rng(seed))
    if training.parent is None:
        made = _fresh(features, y, settings, [*seed, 1])
    else:
        made = _inherited(training.parent, drives, features, y)
        count, hidden = len(made.members), made.members[0].sizes[1:-1]
        if (count, hidden) != (settings.members, settings.hidden):
            raise UsageError(
                f"{training.parent.folder} has networks of another number or size.",
                f"Add --set members={count} --set hidden={','.join(map(str, hidden))}",
            )
    some = slice(None, None, len(features) // 30_000 + 1)
    white, features = made.whitened(features), features[some].copy()
    rest = (y - white @ made.linear[:-1].astype(np.float32) - made.linear[-1]) / made.scales
    x, white = np.vstack([white, white]), white[some].copy()
    x[len(y) :] *= MIRROR.astype(np.float32)
    wanted = np.vstack([rest, -rest]).astype(np.float32)
    shown = None if watched is None else history_features(watched)

    steps = min(max(len(y) // settings.batch, 50), 1000)
    for member, saved in zip(made.members, state.get("members", ()), strict=False):
        member.restore(saved)
    for epoch in range(state.get("epoch", 0), settings.epochs):
        done = (epoch + np.arange(steps) / steps) / settings.epochs
        rates = settings.learning_rate * np.minimum(0.01 + 30 * done, 1 - done)
        losses = []
        for number, member in enumerate(made.members):
            random = np.random.default_rng([*seed, 2, epoch, number])
            job = x, wanted, random.integers(0, len(x), steps * settings.batch), settings.batch
            rules = {"decay": settings.weight_decay, "loss": kernels.GAUSSIAN}
            losses.append(member.descend(*job, rates, **rules))
        if not np.isfinite(losses).all():
            raise SimlogError("the training diverged.", "Lower learning_rate.")
        point = CurvePoint(
            epoch=epoch + 1,
            epochs=settings.epochs,
            step=made.members[0].steps,
            stage=_STAGES[stage],
            metrics={"train_loss": float(np.mean(losses))},
        )
        if watched is not None and shown is not None:
            watched.report(point, "kept_back", made.verdicts(shown)[:, :, 0])
        training.log(point)
        if training.checkpoint_due():
            members = [member.state() for member in made.members]
            training.checkpoint(state | {"epoch": epoch + 1, "members": members})

    novelty = np.square(white).sum(axis=1)
    apart = made.verdicts(features)[:, :, 2]
    made.usual = np.quantile(np.column_stack([apart, novelty]), 0.99, axis=0) + 1e-12
    return made


def train(training: Training) -> dict[str, Any]:
    manifest = training.manifest
    drives = training_drives(training.dataset, manifest.inputs.channels, manifest.outputs)
    state = training.resume() or {}
    motion = calibration.fit_motion(drives)
    if "noises" not in state:
        by_chance, hardest = calibration.kept_back(drives, np.random.default_rng(manifest.seed))
        back = by_chance | hardest
        held = drives.labelled_at(back)
        watched = held.where(held.thinned(15_000))
        trial = _teach(training, 0, drives.labelled_at(~back), watched, state)
        held = held.where(held.thinned(calibration.MAX_ROWS))
        verdicts = trial.verdicts(history_features(held))
        noises = calibration.fit_noises(held, verdicts, motion)
        usual = drives.labelled_at(by_chance)
        usual = usual.where(usual.thinned(calibration.MAX_ROWS))
        verdicts = trial.verdicts(history_features(usual))
        errors, bands = calibration.fused(usual, verdicts, motion, noises)
        state = {"noises": noises, "factors": calibration.band_factors(errors, bands)}
    final = _teach(training, 1, drives, None, state)
    manifest.details |= {
        "band_coverage": calibration.COVERAGE,
        "keen_filter": dict(zip(NOISES, state["noises"][0].tolist(), strict=True)),
        "wary_filter": dict(zip(NOISES, state["noises"][1].tolist(), strict=True)),
    }
    return final.arrays() | {
        "motion": motion,
        "noises": state["noises"],
        "band_factors": state["factors"],
        "band_guards": calibration.band_guards(drives),
        "steering_gain": steering_gain(drives),
    }
