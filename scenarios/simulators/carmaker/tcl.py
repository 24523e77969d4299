"""Quoting for Tcl, so that no value is substituted or run as a command."""

import re
from collections.abc import Iterable

_SPECIAL = re.compile(r"[^A-Za-z0-9_./:+,=@%*-]")
_SAFE_IN_BRACES = re.compile(r"[^\\{}\x00-\x1f\x7f]*")


def word(value: object) -> str:
    """One word of a command, in ASCII on one line, so that the port's encoding does not matter."""
    return _SPECIAL.sub(_escape, str(value)) or "{}"


def tcl_list(values: Iterable[object]) -> str:
    """A list as CarMaker's files write it: in braces where a value has spaces."""
    texts = [str(value) for value in values]
    return " ".join(
        f"{{{text}}}" if _SPECIAL.search(text) and _SAFE_IN_BRACES.fullmatch(text) else word(text)
        for text in texts
    )


def _escape(match: re.Match[str]) -> str:
    # Tcl 8.6 holds text as UTF-16, so a character past U+FFFF is two escapes.
    units = match[0].encode("utf-16-be", "surrogatepass").hex()
    if " " <= match[0] <= "~":
        return f"\\{match[0]}"
    return "".join(f"\\u{units[at : at + 4]}" for at in range(0, len(units), 4))
