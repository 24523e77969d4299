"""Pydantic models as rows of an Arrow table."""

import datetime
import enum
import types
import typing
from collections import abc
from typing import Any, Literal

import pyarrow as pa
from pydantic import BaseModel

from simlog.schemas.errors import SimlogError

MAX_NESTING = 16

# In this order, since a bool is also an int.
_SCALARS: dict[type, pa.DataType] = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    datetime.datetime: pa.timestamp("us", "UTC"),
    datetime.timedelta: pa.duration("us"),
}


def row_type(model: type[BaseModel], depth: int = 0) -> pa.DataType:
    """The Arrow struct of a model. It follows the annotations, never the first values."""
    if depth > MAX_NESTING:
        raise SimlogError(f"{model.__name__} nests over {MAX_NESTING} deep.", "Flatten it.")
    declared = model.model_fields.items()
    annotations = {name: info.annotation for name, info in declared if not info.exclude}
    annotations |= {name: info.return_type for name, info in model.model_computed_fields.items()}
    fields = []
    for name, annotation in annotations.items():
        if (kind := _arrow_type(annotation, depth)) is None:
            raise SimlogError(
                f"{model.__name__}.{name}: {annotation} cannot be stored.",
                "Use numbers, text, bytes, enums of str or int, lists of those, or nested models.",
            )
        fields.append((name, kind))
    return pa.struct(fields)


def _arrow_type(annotation: Any, depth: int) -> pa.DataType | None:
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _arrow_type(args[0], depth)
    if origin in (typing.Union, types.UnionType, Literal, list, tuple, abc.Sequence):
        members = [type(value) for value in args] if origin is Literal else args
        kinds = {_arrow_type(arg, depth) for arg in members if arg not in (types.NoneType, ...)}
        if kinds == {pa.float64(), pa.int64()}:
            kinds = {pa.float64()}
        if len(kinds) != 1 or None in kinds:
            return None
        return pa.list_(*kinds) if origin in (list, tuple, abc.Sequence) else kinds.pop()
    if origin is not None or not isinstance(annotation, type):
        return None
    if issubclass(annotation, BaseModel):
        return row_type(annotation, depth + 1)
    if issubclass(annotation, enum.Enum) and not issubclass(annotation, int | str):
        return None
    return next((kind for base, kind in _SCALARS.items() if issubclass(annotation, base)), None)


def flatten(table: pa.Table) -> pa.Table:
    """Nested fields become dotted columns."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def to_table(rows: list[dict[str, Any]], kind: pa.DataType) -> pa.Table:
    return flatten(pa.Table.from_struct_array(pa.array(rows, kind)))
