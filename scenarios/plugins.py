"""Loading users' maneuvers and simulators. A plugin registers them when it is imported."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import xxhash

from simlog.schemas.errors import SimlogError

ENTRY_POINTS = "simlog.plugins"

_Class = TypeVar("_Class", bound=type)
_PLUGIN_FOLDERS: set[Path] = set()


def registering(
    name: str, base: type, built_in: Collection[str], classes: dict[str, Any]
) -> Callable[[_Class], _Class]:
    """A decorator that adds a subclass of `base` to `classes`, unless the name is built in."""
    kind = base.__name__.lower()
    if not isinstance(name, str) or not name.strip():
        raise SimlogError(f"a {kind} needs a name.", f'Write @register_{kind}("mine").')
    key = name.strip().lower()
    if key in built_in:
        raise SimlogError(f'"{name}" is a built-in {kind}.', "Give yours another name.")

    def register(cls: _Class) -> _Class:
        if not (isinstance(cls, type) and issubclass(cls, base)) or inspect.isabstract(cls):
            needed = ", ".join(vars(base)["__abstractmethods__"])
            raise SimlogError(
                f'"{name}" is not a complete {kind}.',
                f"Make it a subclass of {base.__name__} that defines {needed}.",
            )
        classes[key] = cls
        return cls

    return register


def load_plugin(file: str | Path) -> ModuleType:
    """Import a Python file. Its classes are pickled by value, so workers need no copy of it."""
    import cloudpickle

    path = Path(file).resolve()
    name = f"simlog_plugin_{xxhash.xxh3_64_hexdigest(bytes(path))}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not (path.is_file() and spec):
        raise SimlogError(f"{file}: there is no such Python file.", "A plugin's name ends in .py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _PLUGIN_FOLDERS.add(path.parent)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        # Cached bytecode would miss an edit of the same length within the same second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise SimlogError(
            f"{file}{lines[-1] if lines else ''}: {explain(error)}", "Fix the plugin."
        ) from error
    cloudpickle.register_pickle_by_value(module)
    return module


def modules_beside_plugins() -> dict[str, bytes]:
    """By relative path, the source of each module that was imported from a plugin's folder."""
    found = {}
    for name in sys.modules.copy():
        stem = name.replace(".", "/")
        for folder, file in product(_PLUGIN_FOLDERS, (f"{stem}.py", f"{stem}/__init__.py")):
            with suppress(OSError):
                found[file] = (folder / file).read_bytes()
    return found


@cache
def load_installed() -> None:
    """Import the modules that installed packages list under the entry point `simlog.plugins`."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:
            raise SimlogError(
                f'the installed plugin "{entry.name}" cannot be loaded: {explain(error)}',
                "Fix it or uninstall it.",
            ) from error


def explain(error: Exception) -> str:
    """The message of an error, with its type unless it is one of simlog's."""
    return str(error) if isinstance(error, SimlogError) else f"{type(error).__name__}: {error}"
