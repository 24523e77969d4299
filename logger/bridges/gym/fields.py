"""Observations, actions and `info` as flat fields with dotted names."""

import io
import json
import math
from collections import abc
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import DTypeLike, NDArray
from PIL import Image

MAX_NESTING = 16
_MIN_SIDE = 16  # A smaller array of bytes is a grid world, and no picture.
_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Picture(NamedTuple):
    pixels: NDArray[np.uint8]
    """(height, width), or (height, width, 3 or 4)."""

    def encode(self) -> bytes:
        """As PNG, so that a model trains on just the pixels that it will drive by."""
        file = io.BytesIO()
        Image.fromarray(self.pixels).save(file, "png", compress_level=1)
        return file.getvalue()


Fields = dict[str, NDArray[Any] | Picture | str]
"""Arrays are copies, since an environment may reuse its own."""


def array_or_picture(values: NDArray[Any]) -> NDArray[Any] | Picture:
    sides, colours = values.shape[:2], values.shape[2:]
    is_image = len(sides) == 2 and min(sides) >= _MIN_SIDE and colours in ((), (1,), (3,), (4,))
    if values.dtype != np.uint8 or not is_image:
        return values
    return Picture(values.reshape(sides) if colours == (1,) else values)


def space_fields(name: str, space: Space[Any], value: Any, floats: DTypeLike | None) -> Fields:
    """A member of a space, in the space's types, or with its floats in the type `floats`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        nested = (space_fields(f"{name}.{key}", part, value[key], floats) for key, part in parts)
        return {path: field for fields in nested for path, field in fields.items()}
    if isinstance(space, _ARRAY_SPACES):
        dtype = np.dtype(space.dtype)
        if dtype.kind == "f":
            dtype = np.promote_types(floats or dtype, np.float32)
        values, shape = np.asarray(value).astype(dtype), space.shape or ()
        if values.size == math.prod(shape):  # An action of one number is often given bare.
            values = values.reshape(shape)
        return {name: array_or_picture(values)}
    if isinstance(space, spaces.Text):
        return {name: str(value)}
    return {name: json.dumps(value, default=lambda array: np.asarray(array).tolist())}


def numeric_fields(name: str, value: Any, depth: int = 0) -> Fields:
    """The numbers, as float64, and the pictures in a value that has no space. The rest is left."""
    if isinstance(value, abc.Mapping):
        items = value.items() if depth < MAX_NESTING else ()
        nested = (numeric_fields(f"{name}.{key}", item, depth + 1) for key, item in items)
        return {path: field for fields in nested for path, field in fields.items()}
    try:
        values = np.array(value)
    except (ValueError, TypeError, RuntimeError):  # A ragged list, or a tensor on a GPU.
        return {}
    if values.dtype.kind not in "biuf":
        return {}
    field = array_or_picture(values)
    return {name: field if isinstance(field, Picture) else values.astype(np.float64)}
