"""Column headers that carry a unit, like `Speed [km/h]`, `roll(rad)` or `v in km/h`."""

import re
import unicodedata

_BRACKETED = re.compile(r"(.*?\S)\s*(?:\[([^\[\]]*)\]|\(((?:[^()]|\([^()]*\))*)\))")
# Without brackets only a plain unit counts, since `time in pit` and `left / right` are names.
_SPELT_OUT = re.compile(
    r"(.*?\S)\s+(?:/|in)\s+([mµun]?s|[mck]?m|g|%|rpm|mph|(?:k?m|rad|deg|°)/[sh](?:\^?2|²)?|rad|deg|°)"
)
_BLANKS = {"", "-", "--", ".", "..", "...", "1", "no", "none", "n/a", "#", "unitless"}


def stated_unit(text: str | None) -> str | None:
    """A unit as a file writes it, less brackets. None for the marks that stand for no unit."""
    text = (text or "").strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip()
    return None if text.lower() in _BLANKS else text


def split_header(header: str) -> tuple[str, str | None]:
    """A column's name and unit. The number in `force[2]` is part of its name."""
    text = header.strip().replace("\uff08", "(").replace("\uff09", ")")  # Full-width brackets
    if len(text) >= 500:
        return header.strip(), None
    if spelt := _SPELT_OUT.fullmatch(text):
        return spelt[1], spelt[2]
    match = _BRACKETED.fullmatch(text)
    if match is None or (inside := match[2] or match[3] or "").isdigit():
        return header.strip(), None
    return match[1], stated_unit(inside)


def name_key(name: str) -> str:
    """What names are compared by, so that `Yaw Rate`, `yaw_rate` and `YawRate` are one."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()
