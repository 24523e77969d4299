"""What a fit gives: the car, how sure its values are, and each run's friction."""

import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from textwrap import wrap
from typing import Any

from simlog.scenarios.cars.writing import car_toml
from simlog.scenarios.identification.replay import Replay, replay
from simlog.scenarios.identification.values import Estimate, RunFit, advice
from simlog.scenarios.identification.windows import Window
from simlog.schemas.car import Car
from simlog.schemas.userfiles import decode_text

_MAX_LISTED_RUNS = 12
_LINE = 96


@dataclass
class CarFit:
    """A fitted car, with the uncertainty of its values and the friction of each run."""

    car: Car
    values: dict[str, Estimate]
    """By the car's dotted keys, with `understeer_deg_g` and `roll_deg_g`."""
    runs: dict[str, RunFit]
    """By id."""
    steering: str
    """The steering channel that was fitted."""
    labels: list[str]
    """Those of `sideslip` and `roll` that were fitted too."""
    road: dict[str, float]
    """`bank_sd_deg` and `slope_sd_deg`: how uneven the filter found the road."""
    held_out: Replay = field(repr=False)
    """The simulator beside the windows that a first fit was made without."""
    windows: list[Window] = field(repr=False)
    """The driving that was fitted."""
    warnings: list[str]

    @property
    def fitted_s(self) -> float:
        return sum(window.seconds for window in self.windows)

    @property
    def friction(self) -> dict[str, float]:
        """Each run's `mu`, by id."""
        return {run: fit.mu.value for run, fit in self.runs.items()}

    @property
    def advice(self) -> dict[str, list[str]]:
        """The keys of the values that the drive did not show, under the driving that would."""
        return advice(self.values, self.runs)

    def summary(self) -> dict[str, Any]:
        """The answer of `simlog fit-car --json`."""
        return {
            "values": {key: asdict(estimate) for key, estimate in self.values.items()},
            "runs": [{"run": run, **asdict(fit)} for run, fit in self.runs.items()],
            "steering": self.steering,
            "labels": self.labels,
            "fitted_s": self.fitted_s,
            "road": self.road,
            "held_out": self.held_out.summary(),
            "advice": [{"values": keys, "drive": drive} for drive, keys in self.advice.items()],
            "warnings": self.warnings,
        }

    def report(self) -> bytes:
        """A page of HTML that compares the simulator with the log, and lists the values."""
        from simlog.scenarios.identification.report import report_page

        fitted = replay(self.car, self.friction, self.steering, self.windows)
        return report_page(self.values, self.runs, self.warnings, self.held_out, fitted)

    def toml(self) -> str:
        """The car's file. Comments say where each value is from."""
        labels = f"the labels {' and '.join(self.labels)}" if self.labels else "no labels"
        lines = [f"Fitted by simlog fit-car to {self.fitted_s:.0f} s of driving, with {labels}."]
        lines += [
            f"mu = {run.mu.value:.2f} +- {run.mu.sd:.2f} in {run.name}"
            + ("" if run.mu.shown else ", which does not show it")
            for run in list(self.runs.values())[:_MAX_LISTED_RUNS]
        ]
        lines += [line for text in self.warnings for line in wrap(f"Warning: {text}", _LINE)]
        lines.append("A value that is neither given nor fitted is typical of a car of this size.")
        comments = dict.fromkeys(("body.wheelbase", "body.mass", "body.front_weight"), "Given.")
        for key, estimate in self.values.items():
            if "." in key and estimate.sd:
                origin = "Fitted" if estimate.shown else "Not shown by the drive"
                comments[key] = f"{origin}, +- {estimate.texts()[1]}."
        comments["uncertainty.rear.tyre.grip"] = "Against the front's. Vary both by mu."
        return car_toml(self.car, "\n".join(lines), comments)


def fitted_friction(car: Path, run_name: str) -> float | None:
    """The `mu` that `CarFit.toml` wrote for a run."""
    line = rf"(?m)^# mu = (\d+\.\d+) \+- \S+ in {re.escape(run_name)}(, which .*)?\r?$"
    found = re.search(line, decode_text(car.read_bytes(), car)[0])
    return float(found[1]) if found else None
