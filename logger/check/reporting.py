"""Building findings and their messages."""

import tomli

from simlog.schemas.channels import CHANNELS
from simlog.schemas.findings import Finding, Severity
from simlog.schemas.mapping import Mapping

LEFT_OUT = "Datasets leave out these"
"""Comes before the seconds that a local fault masks."""
OTHER_CAUSES = {
    "spin": "A spin may look the same.",
    "drift": "A long drift may look the same.",
    "road": "A banked or hilly road may look the same.",
    "wheel slip": "A slipping wheel may look the same.",
    "zero": "A heading that counts from another direction may look the same.",
    "backwards": "A car that slides backwards looks the same.",
    "position": "A sensor's position may account for it.",
    "reverse": "A car in reverse looks the same.",
    "gain": "Only another speed, or a position, can tell km/h from mph.",
}
"""What can violate a relation although the mapping is right."""


def report(
    severity: Severity, channel: str | None, code: str, message: str, fix: str | None = None
) -> Finding:
    return Finding(severity=severity, channel=channel, code=code, message=message, mend=fix)


def quantity(channel: str, value: float) -> str:
    """A value with the channel's unit, like "412 m/s^2"."""
    return in_unit(value, CHANNELS[channel].unit)


def in_unit(value: float, unit: str) -> str:
    number = f"{value:.3g}" if abs(value) < 1000 else f"{value:,.0f}"
    return f"{number} {unit}".rstrip()


def parse_fix(lines: str | None) -> Mapping:
    """A finding's `mend` as a mapping."""
    return Mapping.model_validate(tomli.loads(f"[channels]\n{lines}"))
