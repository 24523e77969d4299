"""The cars that come with simlog, and reading a user's own."""

from functools import cache
from pathlib import Path

from simlog.schemas.car import Car
from simlog.schemas.userfiles import load

_SHIPPED = Path(__file__).parent


@cache
def car_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _SHIPPED.glob("*.toml")))


def load_car(car: Car | str | Path = "compact") -> Car:
    """A shipped car by name, or the car in a TOML file."""
    if isinstance(car, str) and car.strip().lower() in car_names():
        return _shipped(car.strip().lower())
    return load(Car, car, _SHIPPED)


@cache
def _shipped(name: str) -> Car:
    return load(Car, _SHIPPED / f"{name}.toml")
