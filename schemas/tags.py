"""Tags: named values on a run, with one type and spelling wherever they came from."""

import math
import numbers
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import BeforeValidator

from simlog.schemas.errors import UsageError

TagValue = bool | int | float | str

# A leading zero marks a label such as 007. A comma before three digits may group thousands.
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|[1-9]\d*,(\d{1,2}|\d{4,}))", re.ASCII)
_EXACT_INTEGERS = 2**53


def tag_name(name: str) -> str:
    standard = unicodedata.normalize("NFC", name.strip().lower())
    if not standard:
        raise ValueError("a tag needs a name.")
    return standard


def tag_value(value: object) -> TagValue:
    """The one spelling of a value: "0.40" is 0.4, 50.0 is 50 and "True" is true."""
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", value.strip())
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        if not (_NUMBER.fullmatch(text) or _DECIMAL_COMMA.fullmatch(text)):
            return text
        number = float(text.replace(",", "."))
        return tag_value(number) if abs(number) < _EXACT_INTEGERS else text
    if isinstance(value, bool):
        return value
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{value!r} is not text, a finite number, true or false.")
    if abs(float(value)) >= _EXACT_INTEGERS:
        return str(value)
    if float(value).is_integer():
        return int(float(value))
    number = float(f"{float(value):.15g}")  # 0.1 * 7 is 0.7
    return int(number) if number.is_integer() else number


def tag_key(value: TagValue) -> tuple[str, TagValue]:
    """What tags are compared and sorted by: text in any case is equal, and true is not 1."""
    if isinstance(value, str):
        return "text", value.casefold()
    return "flag" if isinstance(value, bool) else "number", value


def clean_tags(tags: Mapping[str, object] | None) -> dict[str, TagValue]:
    """Tags from a caller, in their one spelling."""
    cleaned = {}
    for name, value in (tags or {}).items():
        try:
            cleaned[tag_name(name)] = tag_value(value)
        except ValueError as error:
            raise UsageError(f'tag "{name}": {error}', "Write it like --tag mu=0.4") from None
    return cleaned


def parse_tags(pairs: Iterable[str] | None) -> dict[str, TagValue]:
    """Tags from `NAME=VALUE` words."""
    tags = {}
    for pair in pairs or ():
        name, _, value = pair.partition("=")
        if not value.strip():
            raise UsageError(f'the tag "{pair}" has no value.', "Write it like --tag mu=0.4")
        tags[name] = value
    return clean_tags(tags)


AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
TagName = Annotated[str, BeforeValidator(tag_name)]
Tag = Annotated[TagValue, BeforeValidator(tag_value)]
