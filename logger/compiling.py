"""Compiling a function with numba, and keeping the machine code between processes."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[_Function], _Function]:
    """A decorator. The function releases the GIL, and is compiled at its first call.

    numba keeps the code beside the source or, where that is read-only, in the user's cache folder.
    """

    def decorate(function: _Function) -> _Function:
        import numba

        try:
            return cast(_Function, numba.njit(cache=True, nogil=True, **options)(function))
        except RuntimeError:  # No folder can be written at all, so each process compiles.
            return cast(_Function, numba.njit(nogil=True, **options)(function))

    return decorate
