"""Mutated grids and car files give cells and finite results, or a clear error."""

import re
from pathlib import Path

import numpy as np
import pytest

import simlog
from simlog.scenarios import cars
from simlog.scenarios.grid import cells as expansion
from support.fuzzing import fuzz, mutate

SAMPLED = b"""
[[cases]]
maneuver = ["j-turn", "sine-sweep"]
mu = { from = 0.3, to = 1.0 }
speed_kph = [20, { from = 30, to = 100, count = 5 }]
sample = { method = "sobol", count = 16, seed = 1, each = ["maneuver"] }
[[exclude]]
speed_kph = { from = 10, to = 40, step = 5 }
"""
VALUES = "0 -1 0.001 1e-320 1e308 -1e308 nan inf 1e9 true '' [] [[1]] {} 1979-05-27 'x' 20 400"


@pytest.fixture
def change_numbers():
    def change(data, rng):
        """Most stay TOML: up to three numbers are scaled, or become something odd."""
        if rng.random() < 0.25:
            return mutate(data, rng)
        for _ in range(rng.randint(1, 3)):
            if not (numbers := list(re.finditer(rb"(?<== )-?\d+(\.\d+)?(?![\w.-])", data))):
                break
            match = rng.choice(numbers)
            scaled = f"{float(match[0]) * 10 ** rng.uniform(-1.5, 1.5):.4g}"
            new = rng.choice([scaled, rng.choice(VALUES.split())])
            data = data[: match.start()] + new.encode() + data[match.end() :]
        return data

    return change


def test_a_mutated_grid(change_numbers):
    def read(data, folder):
        expansion.MAX_CELLS = 5000
        (folder / "grid.toml").write_bytes(data)
        cells = simlog.expand(folder / "grid.toml")
        assert len({cell.id for cell in cells}) == len(cells) > 0
        for cell in (cells[0], cells[-1]):
            simlog.simulate(cell)

    presets = [path.read_bytes() for path in sorted(expansion.PRESETS.glob("lateral-*.toml"))]
    fuzz(read, [SAMPLED, *presets], 150, change=change_numbers)


def test_a_mutated_car_is_refused_or_drives_on_finite_numbers(change_numbers):
    def read(data, folder):
        (folder / "car.toml").write_bytes(data)
        for maneuver in ("step-steer", "iso-3888-2"):
            result = simlog.simulate({"maneuver": maneuver, "car": str(folder / "car.toml")})
            for column in result.streams["state"].columns:
                assert np.abs(column.to_numpy()).max() < 1e12

    shipped = sorted(Path(cars.__file__).parent.glob("*.toml"))
    fuzz(read, [path.read_bytes() for path in shipped], 150, change=change_numbers)
