"""Telling a signal's codes for "no value" from its values, by the labels of its value table."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.arrays import from_numpy
from simlog.schemas.headers import is_unit, text_column
from simlog.schemas.run import StreamInfo

_NO_VALUE = re.compile(
    r"\b(sna|snv|n ?/?a|n ?v|nan|(not|un) ?(avail|defined|known|valid|init|calib|used)\w*"
    r"|invalid\w*|no (data|signal|value)|init\w*|err(or)?|fault\w*|fail\w*|implausible|reserved"
    r"|ung(ü|ue)ltig|fehler\w*|nicht ?verf\w*|kein wert)\b"
)
_HEALTHY = re.compile(
    r"(?<!not )\b(valid|ok|good|normal|(no|kein) ?(err|fault|fail|fehler)\w*|g(ü|ue)ltig)\b"
)
_AMOUNT = re.compile(r"\d|\b(max|min|full|zero)")


def is_quantity(unit: str | None) -> bool:
    return unit is not None and is_unit(unit) and unit.lower() != "bool"


def find_codes(labels: Mapping[int, str], unit: str | None, zero: float) -> dict[int, str]:
    """The entries of a value table that stand for no value. The raw value `zero` means 0.

    Each label of a quantity is one, unless it names an amount, as "standstill" at 0 or "full" do.
    The labels of a state are one only if they say so, like "SNA" among gears. A state that
    reports on health, like "valid" or "invalid", has none.
    """
    words = {raw: _words(label) for raw, label in labels.items() if label}
    codes = {raw for raw, text in words.items() if _NO_VALUE.search(text)}
    if is_quantity(unit):
        others = (raw for raw, text in words.items() if not _AMOUNT.search(text))
        codes.update(raw for raw in others if abs(raw - zero) >= 0.5)
    elif words.keys() == {0, 1} or any(map(_HEALTHY.search, words.values())):
        return {}
    return {raw: labels[raw] for raw in sorted(codes)}


def code_columns(
    name: str, raw: NDArray[Any], coded: NDArray[np.bool_], label: Callable[[int], str]
) -> dict[str, pa.Array]:
    """The columns that keep the number and the label of each code, and are null elsewhere."""
    codes = from_numpy(raw, coded)
    encoded = codes.dictionary_encode()
    labels = from_numpy(np.array([*map(label, encoded.dictionary.to_pylist())], object))
    return {f"{name}.code": codes, text_column(name): labels.take(encoded.indices)}


def store_labels(info: StreamInfo, column: str, labels: Mapping[int, str]) -> None:
    """Keep a column's value table in its stream's details, by the number in the file."""
    if labels:
        by_column = info.details.setdefault("labels", {})
        assert isinstance(by_column, dict)
        by_column[column] = {str(raw): label for raw, label in labels.items()}


def _words(label: str) -> str:
    """`GearNotAvailable` and `GEAR_NOT_AVAILABLE` both give `gear not available`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_\s]+", " ", label).lower()
