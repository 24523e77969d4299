"""What a virtual controller provides."""

from typing import Protocol

Profile = dict[str, dict[str, object]]
"""Sections and keys of Assetto Corsa's `controls.ini`."""


class Joystick(Protocol):
    def set(self, steering: float, throttle: float, brake: float) -> None:
        """Steering is -1 to 1 over the axis, positive left. Pedals are 0, released, to 1."""

    def close(self) -> None: ...


def position(share: float, low: int, high: int) -> int:
    """The reading of an axis at `share` of its travel."""
    return round(low + min(max(share, 0.0), 1.0) * (high - low))
