"""Predicted controls against true ones, in the paper's classes and in degrees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.trainers.driving.controls import BUCKETS, PEDALS, classify

_BASELINE = (0.0, 1.0, 0.0)  # Always straight, always full throttle.
_PRESSED = 0.1  # Of a pedal's travel.


def confusion(truth: NDArray[Any], predicted: NDArray[Any], classes: int) -> list[list[int]]:
    """Counts, with a row for each true class and a column for each predicted one."""
    counts = np.bincount(truth * classes + predicted, minlength=classes**2)
    return [list(map(int, row)) for row in counts.reshape(classes, classes)]


def figures(
    truth: NDArray[Any], predicted: NDArray[Any], matrices: bool = False
) -> dict[str, dict[str, Any]]:
    """Scores of rows of controls, so that regressors and classifiers compare directly."""
    true_bucket, true_pedal = classify(truth)
    bucket, pedal = classify(predicted)
    steering_error, throttle_error, brake_error = np.abs(predicted.astype(np.float64) - truth).T
    steering: dict[str, Any] = {
        "accuracy": float(np.mean(true_bucket == bucket)),
        "mae_deg": float(steering_error.mean()),
        "rmse_deg": float(np.sqrt(np.mean(steering_error**2))),
        "max_deg": float(steering_error.max()),
        "within_one": float(np.mean(np.abs(true_bucket - bucket) <= 1)),
    }
    pedals: dict[str, Any] = {
        "accuracy": float(np.mean(true_pedal == pedal)),
        "throttle_mae": float(throttle_error.mean()),
        "brake_mae": float(brake_error.mean()),
        "both_pressed": float(np.mean(predicted[:, 1:].min(1) > _PRESSED)),
    }
    if matrices:
        steering["confusion"] = confusion(true_bucket, bucket, BUCKETS)
        pedals["classes"] = list(PEDALS)
        pedals["confusion"] = confusion(true_pedal, pedal, len(PEDALS))
    return {"steering": steering, "pedals": pedals}


def baseline_figures(truth: NDArray[Any]) -> dict[str, dict[str, Any]]:
    baseline = figures(truth, np.broadcast_to(_BASELINE, truth.shape))
    return {"always_straight": baseline["steering"], "always_throttle": baseline["pedals"]}


def main_figures(truth: NDArray[Any], predicted: NDArray[Any]) -> dict[str, float]:
    scores = figures(truth, predicted)
    return {
        "steering_accuracy": scores["steering"]["accuracy"],
        "steering_mae_deg": scores["steering"]["mae_deg"],
        "pedal_accuracy": scores["pedals"]["accuracy"],
    }
