"""One call of a function in a worker, and how its value or error travels back."""

import pickle
import time
import traceback
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from simlog.schemas.errors import SimlogError

Reply = tuple[Any, Exception | None, str]
"""A value, or an error with its traceback."""
Packed = tuple[bytes, str, str]


class WorkerDiedError(SimlogError):
    """A process ended while it held an item: it crashed, ran out of memory or was killed."""


def attempt(work: Callable[[], Any]) -> Reply:
    try:
        return work(), None, ""
    except SystemExit as error:
        problem = f"the code called sys.exit({error.code!r})."
        return None, SimlogError(problem, "Raise an error instead."), ""
    except Exception as error:
        return None, error, traceback.format_exc()


_load = lru_cache(maxsize=2)(pickle.loads)


def call(code: bytes, batch: list[bytes]) -> bytes:
    """Runs in a worker. Gives each item's reply, and the time that they took."""
    start = time.monotonic()
    return pickle.dumps(([_pack(code, item) for item in batch], time.monotonic() - start))


def _pack(code: bytes, item: bytes) -> Packed:
    """An error travels with its text, since not all survive pickling."""
    import cloudpickle

    value, error, trace = attempt(lambda: cloudpickle.dumps(_load(code)(pickle.loads(item))))
    if error is None:
        return value, "", ""
    packed, _, _ = attempt(lambda: cloudpickle.dumps(error))
    return packed, f"{type(error).__name__}: {error}", trace


def unpack(reply: Packed) -> Reply:
    packed, fault, trace = reply
    if not fault:
        return pickle.loads(packed), None, ""
    error, _, _ = attempt(lambda: pickle.loads(packed))
    return None, error or RuntimeError(fault), trace
