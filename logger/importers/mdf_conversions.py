"""MDF's conversions from raw to physical values, where asammdf's cannot be used as they are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_RANGE_TO_VALUE = 6  # In MDF 4. In MDF 3, this type is a polynomial, and has no ranges.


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
