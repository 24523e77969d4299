"""Column headers that carry a unit, like `Speed [km/h]`, `roll(rad)` or `v in km/h`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

_BRACKETED = re.compile(r"(.*?\S)\s*(?:\[([^\[\]]*)\]|\(((?:[^()]|\([^()]*\))*)\))")
# Without brackets only a plain unit counts, since `time in pit` and `left / right` are names.
_UNBRACKETED = re.compile(
    r"(.*?\S)\s+(?:/|in)\s+([mµun]?s|[mck]?m|g|%|rpm|mph|(?:k?m|rad|deg|°)/[sh](?:\^?2|²)?|rad|deg|°)"
)
_UNIT = re.compile(
    r"""\[.*\] | \(.*\) | .{0,2}[°%].{0,4} | [a-zµ1]{1,4}/(s|sec|hr?|min|m|km)[\^\d²³/s]{0,2}
    | [mµun]?s | m?sec | seconds? | min | h | [mck]?m | g | deg\w{0,4} | grad | rad\w{0,4}
    | rpm | n[.*]m | knots? | volts? | meters? | ft | mpg | mps2? | dps
    | k?mph | kph | kmh | [mk]?(bar|pa|n|nm|v|a|w|hz) | psi | c | k | l | kg | percent | bool""",
    re.I | re.X,
)
# In round brackets, other words than these describe a column, as in `Brake (calculated)`.
_WORDS = re.compile(r"[a-z][a-z _-]{2,}|[fr][lr]|[lr][fr]", re.I)
_UNIT_WORD = re.compile(
    r"""(milli|micro|nano|centi|kilo)?(sec(ond)?|sek(unde)?|met(er|re)|gram|lit(er|re)|amp(ere)?
    | newton|pascal|watt|volt)[sn]? | (minute|hour|day|mile|yard|rev|turn|count|tick|mil)s?
    | feet | foot | inch(es)? | celsius | fahrenheit | kelvin | hertz | prozent | pct | kts?
    | [mck]ps2? | fps | mg | gs | arc(min|sec) | semicircles? | lb[fs]? | .*\bper\b.*""",
    re.I | re.X,
)
_BARRED = re.compile(
    r'"?([^"|]+)"?\|"([^"|]*)"(?:\|[-.\d]+)+'
)  # RaceCapture's: Speed|"MPH"|0|150|10
_SOURCE_LABEL = re.compile(r"(.*\))( \*\w+)")
_MAX_HEADER_LENGTH = 500  # The patterns are slow on longer text, which is no header anyway.
_NO_UNIT = {"", "-", "--", ".", "..", "...", "1", "no", "none", "null", "n/a", "#", "unitless"}

PLACEHOLDER = r"(?i)^(-+|\?|n\.?/?a\.?|null|none|nil|#[A-Z/0]+[!?]?)$"
"""What people and spreadsheets write in a cell that has no value."""


def text_column(name: str) -> str:
    """The column that keeps the text of each cell of `name` that could not be read."""
    return f"{name}.text"


def stated_unit(text: str | None) -> str | None:
    """A unit as a file writes it, without brackets. None for the marks that stand for no unit."""
    text = (text or "").strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip()
    return None if text.lower() in _NO_UNIT else text


def is_unit(text: str) -> bool:
    """Whether text is one of the units that logs commonly have."""
    return bool(_UNIT.fullmatch(text))


@lru_cache(maxsize=4096)  # Each file of a folder repeats them.
def split_header(header: str) -> tuple[str, str | None]:
    """A column's name and unit. The number in `force[2]` is part of its name, and so is the
    source in `Speed (mph) *OBD`."""
    text = header.strip().replace("\uff08", "(").replace("\uff09", ")")  # Full-width brackets
    if len(text) >= _MAX_HEADER_LENGTH:
        return header.strip(), None
    if barred := _BARRED.fullmatch(text):
        return barred[1], stated_unit(barred[2])
    if labelled := _SOURCE_LABEL.fullmatch(text):
        name, unit = split_header(labelled[1])
        return name + labelled[2], unit
    if unbracketed := _UNBRACKETED.fullmatch(text):
        return unbracketed[1], unbracketed[2]
    match = _BRACKETED.fullmatch(text)
    if match is None or (inside := match[2] or match[3] or "").isdigit():
        return header.strip(), None
    inside = inside.strip()
    if match[3] and _WORDS.fullmatch(inside):
        return match[1], inside if is_unit(inside) or _UNIT_WORD.fullmatch(inside) else None
    return match[1], stated_unit(inside)


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """The key by which names are compared: `Yaw Rate`, `yaw_rate` and `YawRate` share one."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def unique_names(header: Iterable[str]) -> list[str]:
    """A name for each column. Repeats are numbered: `speed`, `speed#2`."""
    names, taken = [], Counter[str]()
    for number, cell in enumerate(header, 1):
        name = base = " ".join(cell.replace("\0", "").split()) or f"column_{number}"
        while taken[name]:
            taken[base] += 1
            name = f"{base}#{taken[base]}"
        taken[name] += 1
        names.append(name)
    return names
