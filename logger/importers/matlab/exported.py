"""A .mat file that `simlog export` wrote becomes the table that was exported."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from simlog.logger.importers.matlab.variables import Spooled
from simlog.schemas.export_header import ExportHeader, MatRecord
from simlog.schemas.exports import MAT_NULL, MAT_RECORD

_DESCRIBING = ("units", "tags", "origin", MAT_RECORD)


def take_export(
    variables: dict[str, Any], spool: NDArray[np.uint8]
) -> tuple[ExportHeader, pa.Table] | None:
    """Take an export's columns out of `variables`. Any that its user added or resized stay."""
    try:
        record = MatRecord.model_validate_json(variables[MAT_RECORD])
    except (KeyError, ValueError):
        return None
    columns: dict[str, pa.Array] = {}
    for variable, column in record.columns.items():
        values = _column(variables.get(variable), spool, column.type)
        if values is not None and len(values) == len(next(iter(columns.values()), values)):
            columns[column.name] = values
            del variables[variable]
    if not columns:
        return None
    for name in _DESCRIBING:
        if not isinstance(variables.get(name), Spooled):
            variables.pop(name, None)
    return record.header, pa.table(columns)


def _column(value: Any, spool: NDArray[np.uint8], kind: str) -> pa.Array | None:
    if isinstance(value, list):
        return pa.array([v if isinstance(v, str) and v else None for v in value], pa.string())
    if isinstance(value, Spooled):
        value = np.ndarray(value.shape, value.dtype, spool, value.offset, order="F")
    if not isinstance(value, np.ndarray) or value.ndim != 2 or not value.size:
        return None
    flat = value.flatten()  # A copy: the spool goes.
    if "list<" in kind:
        edges = np.arange(0, flat.size + 1, value.shape[1], dtype=np.int32)
        return pa.ListArray.from_arrays(edges, pa.array(flat.astype(np.float64)))
    if min(value.shape) > 1:
        return None
    values = pa.array(flat, mask=flat == MAT_NULL if flat.dtype == np.int64 else flat != flat)
    with suppress(ValueError, pa.ArrowException):  # Its user may have scaled a column of integers.
        return values.cast(pa.type_for_alias(kind))
    return values
