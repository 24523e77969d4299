"""Predicted controls against true ones, in the paper's classes and in degrees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.trainers.driving.controls import (
    BUCKETS,
    PEDALS,
    pedal_class,
    steering_bucket,
)

GUESS = (0.0, 1.0, 0.0)
"""Always straight, always full throttle."""


def confusion(truth: NDArray[Any], predicted: NDArray[Any], classes: int) -> list[list[int]]:
    """Counts, with a row for each true class and a column for each predicted one."""
    counts = np.bincount(truth * classes + predicted, minlength=classes**2)
    return [list(map(int, row)) for row in counts.reshape(classes, classes)]


def figures(
    truth: NDArray[Any], predicted: NDArray[Any], matrices: bool = False
) -> dict[str, dict[str, Any]]:
    """Every model is scored on its controls, whatever it has inside."""
    buckets = [steering_bucket(each[:, 0]) for each in (truth, predicted)]
    pedals = [pedal_class(each[:, 1], each[:, 2]) for each in (truth, predicted)]
    miss = np.abs(predicted.astype(np.float64) - truth)
    steering: dict[str, Any] = {
        "accuracy": float(np.mean(buckets[0] == buckets[1])),
        "mae_deg": float(miss[:, 0].mean()),
        "rmse_deg": float(np.sqrt(np.mean(miss[:, 0] ** 2))),
        "max_deg": float(miss[:, 0].max()),
        "within_one": float(np.mean(np.abs(buckets[0] - buckets[1]) <= 1)),
    }
    pedal: dict[str, Any] = {
        "accuracy": float(np.mean(pedals[0] == pedals[1])),
        "throttle_mae": float(miss[:, 1].mean()),
        "brake_mae": float(miss[:, 2].mean()),
        "both_pressed": float(np.mean(predicted[:, 1:].min(1) > 0.1)),
    }
    if matrices:
        steering["confusion"] = confusion(buckets[0], buckets[1], BUCKETS)
        pedal["classes"] = list(PEDALS)
        pedal["confusion"] = confusion(pedals[0], pedals[1], len(PEDALS))
    return {"steering": steering, "pedals": pedal}


def guess_figures(truth: NDArray[Any]) -> dict[str, dict[str, Any]]:
    guessed = figures(truth, np.broadcast_to(GUESS, truth.shape))
    return {"always_straight": guessed["steering"], "always_throttle": guessed["pedals"]}


def headline(truth: NDArray[Any], predicted: NDArray[Any]) -> dict[str, float]:
    found = figures(truth, predicted)
    return {
        "steering_accuracy": found["steering"]["accuracy"],
        "steering_mae_deg": found["steering"]["mae_deg"],
        "pedal_accuracy": found["pedals"]["accuracy"],
    }
