"""Compiling a function with numba, and caching the machine code between processes.

numba builds a function's callees and global constants into its machine code, but its cache
notices edits only to the function's own file. The cache here notices all three.
"""

import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numpy as np
import xxhash

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SCALARS = int, float, complex, str, bytes, slice, np.generic, np.dtype


def compiled(**options: Any) -> Callable[[_Function], _Function]:
    """A decorator. The function releases the GIL, and is compiled at its first call.

    The code is cached beside the source or, where that is read-only, in the user's cache folder.
    """

    def decorate(function: _Function) -> _Function:
        import numba

        try:
            dispatcher = numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # No folder can be written at all, so each process compiles.
            return cast(_Function, numba.njit(nogil=True, **options)(function))
        if dispatcher is not function:  # NUMBA_DISABLE_JIT leaves it as it is.
            dispatcher._cache._cache_file = _CacheFile(dispatcher)
        return cast(_Function, dispatcher)

    return decorate


def traceable(function: _Function) -> _Function:
    """A decorator. Compiled callers inline the function, and Python can still run it on symbols."""
    from numba.extending import register_jitable

    return cast(_Function, register_jitable(error_model="numpy", forceinline=True)(function))


class _CacheFile:
    """Replaces numba's index and data files with one file: a fingerprint, then the machine code.

    The name holds no line number or hash, so new code overwrites the old.
    """

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        function = dispatcher.py_func
        name = f"{Path(function.__code__.co_filename).stem}.{function.__qualname__}"
        name = name.replace("<", "").replace(">", "")  # Windows forbids these.
        self._path = Path(dispatcher.stats.cache_path, f"{name}.{sys.implementation.cache_tag}.nbc")

    def load(self, key: Any) -> Any:
        """`key` is numba's, and stands for the arguments' types and the processor."""
        return self._read(fingerprint(self._dispatcher)).get(key)

    def save(self, key: Any, machine_code: Any) -> None:
        from numba.core.serialize import dumps

        current = fingerprint(self._dispatcher)
        temporary = self._path.with_suffix(f".{uuid.uuid4().hex[:8]}")
        try:
            temporary.write_bytes(current + dumps(self._read(current) | {key: machine_code}))
            temporary.replace(self._path)
        finally:
            temporary.unlink(missing_ok=True)

    def flush(self) -> None:
        self._path.unlink(missing_ok=True)

    def _read(self, current: bytes) -> dict[Any, Any]:
        try:
            with self._path.open("rb") as file:
                return pickle.load(file) if file.read(len(current)) == current else {}
        except (OSError, EOFError, pickle.UnpicklingError):
            return {}


def fingerprint(dispatcher: Any) -> bytes:
    """A hash of a compiled function, of the constants it reads, and so on through its callees.

    Functions, classes and modules are followed only within the function's own top-level package.
    """
    import numba
    from numba.extending import is_jitted

    package = dispatcher.py_func.__module__.partition(".")[0]
    visited = set()

    def is_new(value: Any, names: tuple[str, ...] = ()) -> bool:
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        if str(module).partition(".")[0] != package or (value, names) in visited:
            return False
        visited.add((value, names))
        return True

    def describe(value: Any, names: tuple[str, ...]) -> Iterator[object]:
        """`names` are the globals and attributes that the code which reads `value` mentions."""
        parts: Any = ()
        yield type(value).__name__
        if isinstance(value, _SCALARS):
            yield value
        elif isinstance(value, np.ndarray):
            yield value.dtype, value.shape, xxhash.xxh3_128_digest(value.tobytes())
        elif isinstance(value, tuple):
            yield getattr(value, "_fields", len(value))
            parts = value
        elif isinstance(value, set | frozenset):
            yield sorted(map(repr, value))
        elif isinstance(value, CodeType):
            yield value.co_code, value.co_names
            parts = value.co_consts
        elif is_jitted(value):
            parts = value.py_func, *sorted(value.targetoptions.items())
        elif isinstance(value, FunctionType) and is_new(value):
            code, scope = value.__code__, value.__globals__
            yield _file_hash(code.co_filename)
            names = _names_in(code)
            parts = [code, value.__defaults__, *value.__annotations__.values()]
            parts += [cell.cell_contents for cell in value.__closure__ or ()]
            parts += [scope[name] for name in names if name in scope]
        elif isinstance(value, type | ModuleType) and is_new(value, names):
            yield getattr(value, "_fields", None)
            parts = [getattr(value, name, None) for name in names]
        elif hasattr(value, "__wrapped__"):  # A numba intrinsic.
            parts = [value.__wrapped__]
        else:
            yield getattr(value, "__name__", None)
        for part in parts:
            yield from describe(part, names)

    description = repr([numba.__version__, *describe(dispatcher, ())])
    return xxhash.xxh3_128_digest(description.encode())


def _names_in(code: CodeType) -> tuple[str, ...]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return sum(map(_names_in, nested), code.co_names)


@cache
def _file_hash(path: str) -> bytes:
    try:
        return xxhash.xxh3_128_digest(Path(path).read_bytes())
    except OSError:  # Installed without sources, where the bytecode has to do.
        return b""
