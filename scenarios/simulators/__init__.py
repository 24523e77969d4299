"""What a sweep asks of a simulator, and simulators by name."""

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import xxhash

from simlog.logger.runs.inputs import Input
from simlog.scenarios.plugins import load_installed, registering
from simlog.schemas.errors import SimlogError, UsageError, suggest
from simlog.schemas.tags import TagValue

if TYPE_CHECKING:
    from simlog.logger.runs.run import Run
    from simlog.logger.runs.staged import StagedRun

MAX_TIMEOUT_S = 1_000_000
MAX_SENT_BYTES = 16 * 2**20

Parameters = Mapping[str, TagValue]
"""A cell without its id. Files are named by their absolute paths."""


class SimulatorLostError(SimlogError):
    """No further cell can be driven. Unlike other errors of `drive`, this ends the sweep."""


class SentFile(NamedTuple):
    """A file that goes with a cell to a cluster's worker."""

    path: Path
    content: bytes | None
    """None if it is too large, so that the worker must have it."""
    value: str
    """What the cell's parameter says, from the file's folder."""

    @staticmethod
    def of(path: Path, value: str | None = None) -> "SentFile":
        small = path.stat().st_size <= MAX_SENT_BYTES
        return SentFile(path, _interned(path.read_bytes()) if small else None, value or path.name)


_interned = lru_cache(maxsize=8)(bytes)  # The cells that wait for a worker share one copy.


class Simulator(ABC):
    """Drives cells. The sweep does the rest: ids, tags, checks, storing and resuming.

    The constructor takes the simulator's options. It must not connect to anything, since
    `status` makes one too.
    """

    name: str = ""
    """The `source` of its runs. `get_simulator` sets it."""
    version: str = ""
    """Change it when the same cell would give other data, and all cells are driven again."""
    parameters: Collection[str] = ()
    """The names that a cell may have."""
    parallel: bool = True
    """Whether copies may drive at once in other processes. If not, this one drives in order."""
    speed_tolerance: float = 0.05
    """The share by which the measured speed may miss `speed_kph`."""
    timeout_s: float = 3600.0
    """How long a worker may drive one cell. It is an option of every `parallel` simulator."""
    _source_text = ""
    _options = ""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.fingerprint is Simulator.fingerprint:
            with suppress(OSError, TypeError):  # A class typed at a prompt has no file.
                cls._source_text += inspect.getsource(cls)

    def __new__(cls, *args: Any, **options: Any) -> Any:
        instance = super().__new__(cls)
        with suppress(TypeError, ValueError):  # The constructor names wrong arguments itself.
            bound = inspect.signature(cls.__init__).bind(instance, *args, **options)
            bound.apply_defaults()
            instance._options = json.dumps(list(bound.arguments.values())[1:], default=_path_text)
        return instance

    def validate(self, cell: Parameters) -> None:
        """Raise SimlogError for a parameter that would not be used. No cell is then driven."""
        refuse_unused(cell, self.parameters, self.name)

    def fingerprint(self, cell: Parameters) -> str:
        """All that shapes a cell's run besides the cell itself. An error fails this cell alone.

        By default: `version`, the class's source text, the constructor's plain arguments, and
        the content of each file that the cell names.
        """
        digest = xxhash.xxh3_128(f"{self.version} {self._source_text} {self._options}".encode())
        for path in named_files(cell).values():
            digest.update(path.read_bytes())
        return digest.hexdigest()

    def inputs(self, cell: Parameters) -> dict[str, Input]:
        """By tag, the car, track or other file that a cell is driven with. Its run stores them.

        By default: each file that the cell names. A cell is driven again when one changes.
        """
        return {name: Input.of_file(path) for name, path in named_files(cell).items()}

    def sent_files(self, cell: Parameters) -> dict[str, SentFile]:
        """By parameter, the files that a cluster's worker needs. By default, those it names."""
        return {name: SentFile.of(path) for name, path in named_files(cell).items()}

    @property
    def fingerprint_covers_inputs(self) -> bool:
        """Whether an equal fingerprint shows that a run without `inputs` had the same ones."""
        return type(self).fingerprint is Simulator.fingerprint

    def session(self) -> AbstractContextManager[object]:
        """Entered once around all driving, in the sweep's own process, if there is any to do."""
        return nullcontext()

    @abstractmethod
    def drive(self, cell: Parameters, run: "StagedRun") -> None:
        """Drive one cell and hand its data to `run.write(stream, rows)`.

        `run.manifest` has the cell's id and tags; add notes, tags such as `car` and `outcome`,
        and a `mapping` unless the columns are `t_ns` and standard channels. `run.scratch` is a
        folder for temporary files. The sweep commits the run.
        """

    def speed_is_cap(self, cell: Parameters) -> bool:
        """Whether `speed_kph` is only the most that the driver allows."""
        from simlog.logger.runs.tag_check import CAPPED_MANEUVERS

        return str(cell.get("maneuver")).lower() in CAPPED_MANEUVERS

    def friction_varies(self, cell: Parameters) -> bool:
        """Whether `mu` is only the friction at the start."""
        return "mu_after" in cell


def named_files(cell: Parameters) -> dict[str, Path]:
    paths = {name: Path(value) for name, value in sorted(cell.items()) if isinstance(value, str)}
    return {name: path for name, path in paths.items() if path.is_absolute() and path.is_file()}


def _path_text(argument: object) -> str | None:
    return str(argument) if isinstance(argument, Path) else None


def refuse_unused(cell: Parameters, used: Collection[str], user: str) -> None:
    for name in cell:
        if name not in used:
            from simlog.scenarios.maneuvers.synonyms import suggest_parameter

            raise SimlogError(f'{user} does not use "{name}".', suggest_parameter(name, used))


def copy_run(recorded: "Run", run: "StagedRun") -> None:
    """Make a recording or an import, stored under `run.scratch`, the data of a cell's run."""
    source, manifest = recorded.manifest, run.manifest
    if recorded.status != "complete":
        raise SimlogError(
            f"the result is {recorded.status}. {' '.join(source.notes)}".strip(),
            "Drive the cell again.",
        )
    for name, info in source.streams.items():
        run.declare(name, info.model_copy(deep=True))
        for part in info.parts:
            run.write(name, recorded.reader.read_part(name, part))
    manifest.mapping = source.mapping
    manifest.tags = source.tags | manifest.tags
    manifest.definitions |= source.definitions
    manifest.alternatives |= source.alternatives
    manifest.details |= source.details
    manifest.notes += source.notes


_SHIPPED = {
    "ac": "simlog.scenarios.simulators.assetto.runner:AssettoCorsa",
    "builtin": "simlog.scenarios.simulators.builtin.runner:BuiltIn",
    "carmaker": "simlog.scenarios.simulators.carmaker.runner:CarMaker",
    "gym": "simlog.scenarios.simulators.gym.runner:Gym",
}
_REGISTERED: dict[str, type[Simulator]] = {}

_Class = TypeVar("_Class", bound=type[Simulator])


def register_simulator(name: str) -> Callable[[_Class], _Class]:
    """A class decorator that makes a `Simulator` subclass known as `name`."""
    return registering(name, Simulator, _SHIPPED, _REGISTERED)


def get_simulator(name: "str | Simulator" = "builtin", /, **options: Any) -> Simulator:
    """A simulator by name, made with `options`. One that is already made is returned as it is."""
    if isinstance(name, Simulator):
        registered = (key for key, kind in _REGISTERED.items() if kind is type(name))
        name.name = next(registered, name.name or type(name).__name__.lower())
        return name
    key = name.strip().lower()
    if key not in _SHIPPED | _REGISTERED:
        load_installed()
    if key not in _SHIPPED | _REGISTERED:
        raise UsageError(
            f'there is no simulator "{name}".',
            f"{suggest(key, _SHIPPED | _REGISTERED)} Load your own with --plugin FILE.py",
        )
    kind: type[Simulator] = _REGISTERED.get(key) or resolve_name(_SHIPPED[key])
    constructor = kind.__init__ if kind.__init__ is not object.__init__ else lambda self: None
    signature = inspect.signature(constructor)
    known, limit = list(signature.parameters)[1:], None
    if kind.parallel and "timeout_s" not in known:
        known.append("timeout_s")
        limit = options.pop("timeout_s", None)
    if limit is not None and not (isinstance(limit, int | float) and 0 < limit <= MAX_TIMEOUT_S):
        raise UsageError(
            f"{limit} s is not a valid timeout.", f"Give more than 0, up to {MAX_TIMEOUT_S:,}."
        )
    try:
        signature.bind(None, **options)
    except TypeError as error:
        cause = str(error).replace("got an unexpected keyword argument", "it has no option")
        remedy = f"Its options: {', '.join(known) or 'none'}. Is --sim the right one?"
        raise UsageError(f"the simulator {key}: {cause}.", remedy) from None
    simulator: Simulator = kind(**options)
    simulator.name = key
    if limit is not None:
        simulator.timeout_s = limit
    return simulator
