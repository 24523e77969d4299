"""How the simulator's functions are compiled and cached."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash

from simlog.logger.compiling import compiled

_Function = TypeVar("_Function", bound=Callable[..., Any])

# No fastmath: it would let results depend on the processor.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED: dict[str, Any] = {"nogil": True, "no_cpython_wrapper": True, "forceinline": True}

SOURCES = xxhash.xxh3_64_hexdigest(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
)
"""Changes with any file of the simulator. See `entry`."""


def inner(function: _Function) -> _Function:
    """Compile a function that only compiled code calls."""
    return cast(_Function, numba.njit(**_OPTIONS, **_INLINED)(function))


def entry(function: _Function) -> _Function:
    """Compile a function that Python calls.

    numba notices a change only in the function's own file, so the cache's name takes in the others.
    """
    function.__qualname__ += f"_{SOURCES}"
    return compiled(**_OPTIONS)(function)
