"""MDF's conversions from raw to physical values, where asammdf's cannot be used as they are."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

_RANGE_TO_VALUE = 6  # In MDF 4. In MDF 3, this type is a polynomial, and has no ranges.
_FUNCTIONS = "abs|sqrt|exp|log|log10|pow|(?:a|arc)?(?:sin|cos|tan)h?"
_TOKEN = re.compile(
    rf"\b(?:X1?|INF|NaN|{_FUNCTIONS}|0x[\da-fA-F]+)\b|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
    r"|[-+*/%^&|~<>=!(),\s]"
)


def is_arithmetic(conversion: Any) -> bool:
    """Whether every formula in a conversion is mere arithmetic. asammdf runs others as Python."""
    parts = (getattr(conversion, "referenced_blocks", None) or {}).values()
    formula = getattr(conversion, "formula", None) or ""
    return not _TOKEN.sub("", formula) and all(map(is_arithmetic, parts))


def physical(conversion: Any, raw: NDArray[Any]) -> NDArray[Any]:
    """A channel's values. A named state keeps its number."""
    if conversion is None:
        return raw
    ranged = conversion.conversion_type == _RANGE_TO_VALUE and hasattr(conversion, "lower_0")
    if not ranged or raw.dtype.kind not in "iu":
        values: NDArray[Any] = conversion.convert(raw, ignore_value2text_conversions=True)
        return values
    # asammdf gives the default to every integer but the last of each range.
    values = np.full(raw.shape, float(conversion.default))
    for row in range(conversion.val_param_nr // 3):
        inside = (raw >= conversion[f"lower_{row}"]) & (raw <= conversion[f"upper_{row}"])
        values[inside] = conversion[f"phys_{row}"]
    return values
