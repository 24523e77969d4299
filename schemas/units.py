"""Conversion of a source's units to SI, through pint."""

import math
import re
from functools import cache
from typing import Any

NMEA = "ddmm"
"""Degrees times 100, plus minutes. Its `factor` applies to the result of `nmea_minutes`."""

# Volkswagen's DBC files write these after `Unit_`.
_DBC_UNITS = {
    "secon": "second",
    "meter": "meter",
    "meterpersecon": "meter / second",
    "kilometerperhour": "kilometer / hour",
    "meterperseconsquar": "meter / second ** 2",
    "forceofgravi": "standard_gravity",
    "degreofarc": "degree",
    "degreofarcpersecon": "degree / second",
    "minutinver": "rpm",
    "percent": "percent",
}


@cache
def registry(g_is_gravity: bool = True) -> Any:
    """With `g_is_gravity`, all that pint defines by grams is wrong, such as kg and inHg."""
    import pint

    known: Any = pint.UnitRegistry(on_redefinition="ignore")
    if g_is_gravity:
        known.define("g = standard_gravity = G")
    # In a vehicle log, kmph is no thousand miles an hour, nor Grad a hundredth of a right angle.
    known.define("kmh = kilometer / hour = _ = kmph")
    known.define("grad = degree")
    known.define("dps = degree / second")
    known.define("sek = second")
    # Satellite receivers count position in these.
    known.define("semicircle = 180 * degree")
    known.define(f"{NMEA} = arcminute")
    known.define("dege7 = 1e-7 * degree")
    known.define("@alias degree = degn = dege = degrees_north = degrees_east")
    for name, unit in _DBC_UNITS.items():
        known.define(f"unit_{name} = {unit}")
    return known


_SHARE_RANGES = ("0-1", "0..1")  # As in the header "Throttle (0-1)"
_BARE_POWER = re.compile(r"(?<=[a-z])2$")
# Loading pint takes longer than most commands, so the commonest factors are listed here.
COMMON: dict[str, dict[str, float]] = {
    "s": {"s": 1.0, "sec": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9},
    "m/s": {"km/h": 1 / 3.6, "mph": 0.44704, "mm/s": 1e-3},
    "m/s^2": {"g": 9.80665, "G": 9.80665, "m/s2": 1.0, "m/s²": 1.0, "mg": 9.80665e-3},
    "rad": {
        "deg": math.pi / 180,
        "°": math.pi / 180,
        "arcmin": math.pi / 10800,
        "degE7": math.pi / 180e7,
    },
    "m": {"ft": 0.3048, "cm": 1e-2, "mm": 1e-3},
    "rad/s": {"deg/s": math.pi / 180, "°/s": math.pi / 180, "rpm": math.pi / 30},
    "": {"%": 0.01},
}
# Most logs have some of these, which are none of the above. In lower case, pint would take A for a
# year, C for the speed of light and Nm for a length.
_OF_OTHER_QUANTITIES = {"V", "mV", "A", "mA", "W", "kW", "N", "Nm", "kg", "l", "bar", "Pa", "kPa"}
_OF_OTHER_QUANTITIES |= {"psi", "°C", "degC", "C"}


@cache
def factor(unit: str | None, target: str) -> float:
    """What a value in `unit` is multiplied by to be in `target`. No unit means `target`."""
    if unit is None or unit == target or (not target and unit in _SHARE_RANGES):
        return 1.0
    if unit in COMMON.get(target, ()):
        return COMMON[target][unit]
    other_quantity = ValueError(f'"{unit}" cannot be converted to {target or "a plain number"}.')
    if unit in _OF_OTHER_QUANTITIES and target in COMMON:
        raise other_quantity
    try:
        # Lower case, because KM/H and Deg are typed often and no channel is in mega-anything.
        given = registry().Quantity(
            1.0, _BARE_POWER.sub("^2", unit.strip().lower().replace("°", "deg"))
        )
        wanted = registry().Quantity(1.0, target)
    except Exception as error:  # pint's parser raises many unrelated types.
        raise ValueError(f'the unit "{unit}" is not known. Write it like "{target}".') from error
    # Root units keep the radian, so that 1/s is not taken for rad/s, nor percent for an angle.
    if given.to_root_units().units != wanted.to_root_units().units:
        raise other_quantity
    return float(given.to(wanted.units).magnitude)


def nmea_minutes(values: Any) -> Any:
    """4807.5 is 48 degrees and 7.5 minutes. A value that is not finite stays as it is."""
    import numpy as np

    return values - 40 * np.trunc(np.nan_to_num(values, posinf=0, neginf=0) / 100)


def converts(unit: str | None, target: str) -> bool:
    try:
        factor(unit, target)
    except ValueError:
        return False
    return True
