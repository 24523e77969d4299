"""How the simulator's functions are compiled and cached."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import xxhash

_Function = TypeVar("_Function", bound=Callable[..., Any])

# No fastmath: it would let results depend on the processor.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": True}

SOURCES = xxhash.xxh3_64_hexdigest(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
)
"""Changes with any file of the simulator. See `entry`."""


def inner(function: _Function) -> _Function:
    """Compile a function that only compiled code calls."""
    return cast(_Function, numba.njit(**_OPTIONS, **_INLINED)(function))


def entry(function: _Function) -> _Function:
    """Compile a function that Python calls, and keep the machine code between processes.

    numba keeps it beside the source or, where that is read-only, in the user's cache folder. It
    notices a change only in the function's own file, so the cache's name takes in the others.
    """
    function.__qualname__ += f"_{SOURCES}"
    try:
        return cast(_Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No folder can be written at all, so each process compiles.
        return cast(_Function, numba.njit(**_OPTIONS)(function))
