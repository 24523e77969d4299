"""The options with which numba compiles the simulator's functions."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from simlog.logger.compiling import compiled

_Function = TypeVar("_Function", bound=Callable[..., Any])

# No fastmath: it would let results depend on the processor.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED: dict[str, Any] = {"nogil": True, "no_cpython_wrapper": True, "forceinline": True}


def inner(function: _Function) -> _Function:
    """Compile a function that only compiled code calls."""
    return cast(_Function, numba.njit(**_OPTIONS, **_INLINED)(function))


entry = compiled(**_OPTIONS)
"""Compiles a function that Python calls."""
