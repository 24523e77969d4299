"""Compiling a function with numba, and caching the machine code between processes.

numba builds a function's callees and global constants into its machine code, but its cache
notices edits only to the function's own file. It names the cache files by `__qualname__`, so a
hash of the imported files is added to that.
"""

import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import xxhash

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[_Function], _Function]:
    """A decorator. The function releases the GIL, and is compiled at its first call.

    The code is cached beside the source or, where that is read-only, in the user's cache folder.
    """

    def decorate(function: _Function) -> _Function:
        import numba

        try:
            digest = _source_digest(function.__module__)
            function.__qualname__ = f"{function.__name__}_{digest}"
            dispatcher = numba.njit(cache=True, nogil=True, **options)(function)
        except (OSError, RuntimeError):  # With no source or writable folder, each process compiles.
            return cast(_Function, numba.njit(nogil=True, **options)(function))
        if dispatcher is not function:  # NUMBA_DISABLE_JIT leaves it as it is.
            _remove_truncated(dispatcher.stats.cache_path, digest)
        return cast(_Function, dispatcher)

    return decorate


def traceable(function: _Function) -> _Function:
    """A decorator. Compiled callers inline the function, and Python can still run it on symbols."""
    from numba.extending import register_jitable

    return cast(_Function, register_jitable(error_model="numpy", forceinline=True)(function))


@cache
def _source_digest(module: str) -> str:
    """A hash of a module, and of those of its package that it imports, directly or not."""
    digest, modules = xxhash.xxh3_64(), [module]
    for name in modules:
        if path := getattr(sys.modules.get(name), "__file__", None):
            source = Path(path).read_bytes()
            digest.update(source)
            modules += sorted(_imports(source, module.partition(".")[0]).difference(modules))
    return digest.hexdigest()


def _imports(source: bytes, package: str) -> set[str]:
    """The package's modules that absolute, unindented imports name. Those have run already."""
    pattern = rf"\n(?:from|import) ({package}\b[\w.]*)( import \([^)]*|.*)"
    names = set()
    for origin, members in re.findall(pattern, "\n" + source.decode(errors="replace")):
        names |= {origin, *(f"{origin}.{member}" for member in re.findall(r"\w+", members))}
    return names & sys.modules.keys()


@cache
def _remove_truncated(folder: str, digest: str) -> None:
    """A power cut can leave a cache file cut short, and numba would fail on it at every start."""
    for path in Path(folder).glob(f"*_{digest}-*.nb?"):
        with suppress(OSError):
            if not path.read_bytes().endswith(pickle.STOP):
                path.unlink()
