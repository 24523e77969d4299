"""How much steering a car needs in a bend, and whether other driving needs more."""

import numpy as np

from simlog.logger.signals.fields import Floats
from simlog.trainers.stability.drives import MIN_SPEED, STEERING, VX, YAW_RATE, Drives, six_sensors

_GENTLE_AY = 4.0  # m/s^2. A row counts half here, and hardly at all in much harder cornering.
_REWEIGHTINGS, _SMALL_ERROR = 20, 0.01  # The last is a share of the steering's spread.
_UNDERSTEER_RIDGE = 1e-3
"""At one speed, understeer cannot be told from the steering ratio. It is then taken as none."""


def _bends(drives: Drives) -> tuple[Floats, Floats, Floats]:
    """Curvature and r u by rows, the steering, and each row's weight."""
    sensors = six_sensors(drives)
    u, r, steering = sensors[:, sensors[VX] >= MIN_SPEED][[VX, YAW_RATE, STEERING]]
    return np.column_stack([r / u, r * u]), steering, 1 / (1 + (r * u / _GENTLE_AY) ** 4)


def _least_absolute(terms: Floats, steering: Floats, weights: Floats, ridges: Floats) -> Floats:
    """The terms' factors, beside an offset. Least squares would follow the slides and spins."""
    terms, reweighted = np.column_stack([terms, np.ones(len(terms))]), weights
    small = _SMALL_ERROR * np.sqrt(steering @ steering / max(len(steering), 1)) + 1e-12
    for _ in range(_REWEIGHTINGS):
        gram = terms.T @ (terms * reweighted[:, None])
        gram += np.diag(np.diag(gram) * np.r_[ridges, 0])
        factors = np.linalg.lstsq(gram, terms.T @ (steering * reweighted), rcond=1e-14)[0]
        reweighted = weights / (np.abs(steering - terms @ factors) + small)
    return np.asarray(factors[:-1])


def steering_gradients(drives: Drives) -> Floats:
    """Steering for each unit of curvature, and for each of lateral acceleration."""
    return _least_absolute(*_bends(drives), np.array([0, _UNDERSTEER_RIDGE]))


def steering_factor(drives: Drives, gradients: Floats) -> float:
    """How many times the steering of a car with these gradients the rows have, or 0 if none.

    A model of simlog 0.1 stores only the first gradient.
    """
    terms, steering, weights = _bends(drives)
    expected = terms[:, : len(gradients)] @ gradients
    return float(_least_absolute(expected[:, None], steering, weights, np.zeros(1))[0])
