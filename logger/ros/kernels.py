"""Loops that run in plain Python until loading numba pays for itself.

Loading a compiled loop takes about half a second, and compiling it the first time a little more.
A small bag is read in less, and a live recording should not stall for it.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

import numpy as np

from simlog.logger.compiling import compiled

# A loop is compiled once it has taken both this long and this fraction of the time since its
# first call, or when one call has more steps than this.
_MAX_INTERPRETED_S = 0.15
_MAX_INTERPRETED_FRACTION = 0.1
_MAX_INTERPRETED_STEPS = 300_000
_may_compile = ContextVar("may_compile", default=True)


@contextmanager
def never_compiling() -> Iterator[None]:
    """In this thread, go on in plain Python while another thread loads a compiled loop."""
    token = _may_compile.set(False)
    try:
        yield
    finally:
        _may_compile.reset(token)


class Kernel:
    """A function of integers and flat integer arrays, written in the Python that numba compiles.

    It must check every index itself, as the compiled form checks none.
    """

    compiling: ClassVar[bool] = False
    """Once one kernel has loaded numba, the others follow at little cost."""

    def __init__(self, function: Callable[..., int]) -> None:
        self._function = function
        self._compiled: Callable[..., int] | None = None
        self._loader: threading.Thread | None = None
        self._spent = 0.0
        self._first_call: float | None = None

    def __call__(self, *arguments: Any, steps: int) -> int:
        """Run the loop. `steps` is a rough count of its iterations."""
        if self._compiled is None and (Kernel.compiling or steps > _MAX_INTERPRETED_STEPS):
            Kernel.compiling = True
            if _may_compile.get():
                self._compile(arguments)
            elif self._loader is None:
                self._loader = threading.Thread(
                    target=self._compile, args=[arguments], daemon=False
                )
                self._loader.start()
        if self._compiled is not None and Kernel.compiling:
            return self._compiled(*arguments)
        began = time.perf_counter()
        self._first_call = self._first_call or began
        # Items of a memoryview are Python integers: quicker than numpy's, and they never wrap.
        result = self._function(*(a.data if isinstance(a, np.ndarray) else a for a in arguments))
        now = time.perf_counter()
        self._spent += now - began
        elapsed = now - self._first_call
        if self._spent > max(_MAX_INTERPRETED_S, _MAX_INTERPRETED_FRACTION * elapsed):
            Kernel.compiling = True
        return result

    def _compile(self, arguments: tuple[Any, ...]) -> None:
        import numba

        function: Any = compiled()(self._function)
        function.compile(tuple(map(numba.typeof, arguments)))
        self._compiled = function
