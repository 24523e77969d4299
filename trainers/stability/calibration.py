"""Fitting the estimator's Kalman filter and error band, on rows that a trial has not seen."""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.optimize import minimize

from simlog.logger.signals.fields import Floats
from simlog.trainers.stability import observer
from simlog.trainers.stability.drives import Drives, Flags
from simlog.trainers.stability.estimator import tracked_output
from simlog.trainers.stability.observer import MIN_SPEED, NOISES, VX, WARY, YAW_RATE, Fusion
from simlog.trainers.stability.predictor import role_columns

COVERAGE = 0.95
_PIECE_S = 120
MAX_ROWS = 80_000
"""More rows than this are thinned before the filter or the band is fitted."""


def six_sensors(drives: Drives) -> Floats:
    """Sensors by rows, with zeros for one that is missing."""
    return np.vstack([drives.x.T, np.zeros(len(drives))])[role_columns(drives.inputs)]


def kept_back(drives: Drives, random: np.random.Generator) -> tuple[Flags, Flags]:
    """Rows of a sixth of the pieces, drawn by chance; and of the tenth that slide the most.

    The first show how the ensemble errs on what it knows, and the second on what it does not.
    A piece is a stretch, or a part of one that is long.
    """
    length = min(max(int(drives.labelled.sum()) // 30, 1), round(_PIECE_S * drives.rate_hz) + 1)
    index = np.arange(len(drives))
    age = index - np.maximum.accumulate(np.where(drives.starts, index, 0))
    firsts = np.flatnonzero(age % length == 0)
    piece = np.cumsum(age % length == 0) - 1
    useful = np.unique(piece[drives.labelled])
    by_chance = random.permutation(useful)[: -(-len(useful) // 6)]
    outward = np.nan_to_num(-drives.y[:, -1] * np.sign(six_sensors(drives)[YAW_RATE]))
    sliding = np.maximum.reduceat(outward, firsts)[useful]
    hardest = useful[np.argsort(-sliding, kind="stable")[: len(useful) // 10]]
    return np.isin(piece, by_chance), np.isin(piece, hardest) & ("sideslip" in drives.outputs)


def fit_motion(drives: Drives) -> Floats:
    """The weights of `observer.motion_terms` that best explain the true velocities' changes."""
    weights = np.array([1.0, 0, 1, 0, 0, 0, 0])
    if (place := tracked_output(drives.outputs)) < 0:
        return weights
    sensors, dt = six_sensors(drives), 1 / drives.rate_hz
    u, rate = sensors[VX], sensors[YAW_RATE]
    v = u * np.tan(np.nan_to_num(drives.y[:, place]))
    unfit = drives.starts | ~drives.labelled | (u < MIN_SPEED) | (np.abs(v) > u)
    reach = int(drives.rate_hz / 4) * 2 + 1  # Half a second, over which noise averages out.
    whole = uniform_filter1d(unfit[1:].astype(float), reach + 2) < 1e-6

    def smooth(values: Floats) -> Floats:
        return np.asarray(uniform_filter1d(values, reach)[..., whole])

    def middle(values: Floats) -> Floats:
        return (values[1:] + values[:-1]) / 2

    terms = smooth(np.array(observer.motion_terms(sensors[:, 1:], sensors[:, :-1], dt)))
    changes = np.diff(u) / dt - middle(rate * v), np.diff(v) / dt + middle(rate * u)
    for part, change in zip((slice(0, 2), slice(2, None)), changes, strict=True):
        own = terms[part]
        # The ridge keeps a term that barely varies at its plain value.
        gram = own @ own.T + (1e-4 * whole.sum() + 1) * np.eye(len(own))
        weights[part] += np.linalg.solve(gram, own @ (smooth(change) - weights[part] @ own))
    return weights


def fused(
    drives: Drives, verdicts: Floats, motion: Floats, noises: Floats
) -> tuple[Floats, Floats]:
    """The errors, and the bands before they are scaled."""
    rows = drives.x, drives.starts, role_columns(drives.inputs), 1 / drives.rate_hz
    factors = np.ones(len(drives.outputs))
    fitted = Fusion(tracked_output(drives.outputs), motion, noises, factors, observer.UNGUARDED)
    values, bands = observer.fuse(*rows, verdicts, fitted, np.zeros(observer.FILTER_SIZE))
    return values - drives.y, bands


def fit_noises(drives: Drives, verdicts: Floats, motion: Floats) -> Floats:
    """Both filters' noises, held loosely to their usual values.

    The keen one's give the least error. The wary one's make its errors most likely, so that its
    standard deviation is true; how little it believes the ensemble is not fitted.
    """
    blind = {} if "ax" in drives.inputs else {"ax_noise": 3.0}
    noises = np.array([list((usual | blind).values()) for usual in (NOISES, WARY)])
    if (place := tracked_output(drives.outputs)) < 0:
        return noises
    rows = drives.x, drives.starts, role_columns(drives.inputs), 1 / drives.rate_hz
    own, truth = verdicts[:, place].copy(), drives.y[drives.labelled, place]

    def cost(logs: Floats, wary: int) -> float:
        tried = noises[wary].copy()
        tried[: len(logs)] *= np.exp(logs)
        values, spreads = observer.one_filter(*rows, own, motion, tried)[:, drives.labelled]
        squares, variances = (values - truth) ** 2, spreads**2 + 1e-20
        if wary:
            return float(np.mean(squares / variances + np.log(variances)) + 0.02 * logs @ logs)
        return float(np.log(np.mean(squares) + 1e-20) + 0.005 * logs @ logs)

    # The wary filter's noises may only grow: it is there for driving that train does not hold.
    for wary, (count, least) in enumerate([(10, -5), (8, 0)]):
        limits, options = [(least, 5)] * count, {"maxiter": 12, "eps": 1e-4}
        found = minimize(cost, np.zeros(count), (wary,), bounds=limits, options=options)
        noises[wary, :count] *= np.exp(found.x)
    return noises


def band_factors(errors: Floats, bands: Floats) -> Floats:
    """What each band is multiplied by to hold `COVERAGE` of these errors."""
    return np.asarray(np.nanquantile(np.abs(errors) / (bands + 1e-12), COVERAGE, axis=0))


def band_guards(drives: Drives) -> Floats:
    """`Fusion.guards`. Far from train, the ensemble's doubt would give a roll band of any size."""
    return np.array([observer.TOLERANCE, np.nanstd(drives.y[:, 0])])
