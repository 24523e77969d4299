"""What a few labels may add to a filter that was fitted without them.

A minute of labels is one state of the tyres, one kind of driving and one error of the sensor that
measured them, so holding some of it out proves little. The filter's error is therefore regressed
on the terms as a Gaussian process, in which those are correlated noise. The correction fades in
harder cornering than the labels have, and is cut to what is very likely to help.
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from simlog.logger.signals.fields import Floats, Ints
from simlog.trainers.mlp.fitting import COVERAGE
from simlog.trainers.stability import adaptive
from simlog.trainers.stability.adaptation import Driving, Tuning
from simlog.trainers.stability.corrections import TERM_COUNT, TERMS
from simlog.trainers.stability.drives import Drives

_SPREADS = np.array([term.labelled for term in TERMS.values()])
_REAR_SLIP, _CURVATURE = (
    adaptive.FIRST_TERM + list(TERMS).index(name) for name in ("slip_scale", "rear_length")
)
_RANGE_QUANTILE, _REACH, _MIN_RANGE = 0.95, 1.5, 1e-3  # The last in rad.

# Standard deviations in SI, and the seconds for which each error stays alike.
_LABEL_NOISE, _LABEL_POSITION, _LABEL_DELAY = 0.0009, 0.05, 0.02
_LABEL_OFFSET, _OFFSET_S = 0.005, 40.0
_TYRE_CHANGE, _TYRE_S = 0.2, 100.0
"""A share of the rear slip angle. Tyres warm up, and the road changes. On a real race car's first
lap they slipped a quarter less than its fit to all laps says."""
_FILTER_ERROR_S, _FILTER_WHITE_SHARE = 1.5, 0.1

_ERROR_SCALES, _PRIOR_SCALES = (0.25, 0.5, 1.0, 2.0, 4.0), (0.0, 0.3, 1.0, 3.0)
"""The filter's errors and the weights may be this many times what is expected."""
_BLOCK_ROWS = 300  # Blocks count as independent.
_ONE_SIDED_95 = 1.645
_LEAST_COVERAGE = 0.9
"""Of a minute of labels, a twentieth is one bend, so only a larger share outside shows much."""
_NO_EVIDENCE_S, _FULL_EVIDENCE_S = _TYRE_S, 3 * _TYRE_S


class _Posterior(NamedTuple):
    misfit: float
    """Twice the labels' negative log-likelihood, less a constant."""
    mean: Floats
    covariance: Floats


def evidence(drives: Drives) -> float:
    """From 0 to 1: how far the errors on held-out labels stand for those of other driving."""
    seconds = drives.labelled.sum() / drives.rate_hz
    return float(np.interp(seconds, (_NO_EVIDENCE_S, _FULL_EVIDENCE_S), (0, 1)))


def _whitened_gram(
    columns: Floats, filtered: Floats, seconds: Floats, rows: Ints, error_scale: float
) -> tuple[Floats, float]:
    """C' K^-1 C and the log-determinant of K, the covariance of what no correction explains."""
    from scipy.linalg import cholesky, solve_triangular

    gram, log_determinant = np.zeros((columns.shape[1],) * 2), 0.0
    for block in np.array_split(rows, len(rows) // _BLOCK_ROWS + 1):
        apart, slip = np.abs(seconds[block, None] - seconds[block]), filtered[block, _REAR_SLIP]
        std = error_scale * filtered[block, adaptive.DEVIATION]
        covariance = np.diag(_LABEL_NOISE**2 + _FILTER_WHITE_SHARE * std**2)
        covariance += np.outer(std, std) * np.exp(-apart / _FILTER_ERROR_S)
        covariance += _LABEL_OFFSET**2 * np.exp(-apart / _OFFSET_S)
        covariance += _TYRE_CHANGE**2 * np.outer(slip, slip) * np.exp(-apart / _TYRE_S)
        root = cholesky(covariance, lower=True)
        whitened = solve_triangular(root, columns[block], lower=True)
        gram += whitened.T @ whitened
        log_determinant += 2 * np.log(np.diag(root)).sum()
    return gram, log_determinant


def _posterior(gram: Floats, log_determinant: float, prior_scale: float) -> _Posterior:
    """Of the terms' weights. After them come the label's position and delay, and the errors."""
    spreads = np.r_[prior_scale * _SPREADS, _LABEL_POSITION, _LABEL_DELAY]
    scales, gradient = np.outer(spreads, spreads), gram[:-1, -1]
    information = gram[:-1, :-1] * scales + np.eye(len(spreads))
    covariance = np.linalg.inv(information) * scales
    mean = covariance @ gradient
    misfit = log_determinant + np.linalg.slogdet(information)[1] + gram[-1, -1] - gradient @ mean
    return _Posterior(misfit, mean[:TERM_COUNT], covariance[:TERM_COUNT, :TERM_COUNT])


def _averaged(posteriors: list[_Posterior]) -> tuple[Floats, Floats]:
    """The mean and the covariance of their mixture, by their likelihoods."""
    misfits, means, covariances = map(np.array, zip(*posteriors, strict=True))
    shares = np.exp((misfits.min() - misfits) / 2)
    mean = np.average(means, 0, shares)
    return mean, np.average(covariances, 0, shares) + np.cov(means.T, aweights=shares, ddof=0)


def _safe_share(terms: Floats, mean: Floats, covariance: Floats) -> float:
    """The most of a correction that lowers the squared error with a probability of 95%.

    A share s of the correction c lowers it if the true one has more than s / 2 of c in it.
    """
    direction = terms.T @ (terms @ mean)
    doubt = np.sqrt(direction @ covariance @ direction) / (direction @ mean + 1e-30)
    return float(np.clip(2 * (1 - _ONE_SIDED_95 * doubt), 0, 1))


def _band_factor(driving: Driving, errors: Floats, stds: Floats, unlabelled: float) -> float:
    """Any labels may widen the band, but only many may narrow it."""
    least, needed = np.nanquantile(np.abs(errors) / stds, [_LEAST_COVERAGE, COVERAGE]).tolist()
    factor = max(least, unlabelled)
    return float(factor + evidence(driving.drives) * (needed - factor))


def fit_correction(driving: Driving, tuning: Tuning) -> tuple[Tuning, Floats]:
    """The tuning with the labels' correction and band, and its errors."""
    labelled, rate_hz = np.flatnonzero(np.isfinite(driving.labels)), driving.drives.rate_hz
    covered = np.quantile(np.abs(driving.filtered(tuning)[labelled, _REAR_SLIP]), _RANGE_QUANTILE)
    tuning = tuning.changed(labelled_slip=_REACH * max(float(covered), _MIN_RANGE))
    filtered = driving.filtered(tuning)
    sideslip = filtered[:, adaptive.SIDESLIP]
    terms = filtered[:, adaptive.FIRST_TERM :] * filtered[:, [adaptive.WITHIN_LABELS]]
    change = np.diff(sideslip, prepend=0) * rate_hz * ~driving.drives.starts
    missing = driving.labels - sideslip
    columns = np.column_stack([terms, filtered[:, _CURVATURE], change, missing])

    seconds, rows = np.arange(len(terms)) / rate_hz, labelled[:: driving.stride]
    grams = [_whitened_gram(columns, filtered, seconds, rows, scale) for scale in _ERROR_SCALES]
    mean, covariance = _averaged([_posterior(*g, s) for g, s in product(grams, _PRIOR_SCALES)])
    added = terms[labelled] @ mean
    best_on_labels = added @ missing[labelled] / (added @ added + 1e-30)
    correction = mean * np.clip(best_on_labels, 0, _safe_share(terms, mean, covariance))

    errors = terms @ correction - missing
    stds = filtered[:, adaptive.TOTAL_DEVIATION]
    factor = _band_factor(driving, errors, stds, tuning.band_factor)
    return replace(tuning, correction=correction, band_factor=factor), errors
