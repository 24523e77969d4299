"""Expanding grids into cells."""

import json
import math
import re
from collections import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import xxhash

from simlog.scenarios.grid.sampling import Axis, draw
from simlog.schemas.errors import SimlogError
from simlog.schemas.grid import MAX_CELLS, Case, Grid, ParameterTable, ValueRange
from simlog.schemas.progress import Notify, WarningText, quiet
from simlog.schemas.tags import TagValue, tag_key
from simlog.schemas.userfiles import load

PRESETS = Path(__file__).parent / "presets"
_LEADING_NAMES = ("maneuver", "mu", "speed_kph")
_STEM_PARTS = {"maneuver": "{}", "mu": "mu{}", "speed_kph": "{}kph", "id": "{}"}
_FILE_SUFFIXES = (".toml", ".csv")
_IN_FILE = re.compile(r"\.py:\w+$")  # A name in a Python file, such as mine.py:act.

GridLike = Grid | abc.Mapping[str, Any] | str | Path
"""A grid, a dict of the same shape, a TOML file or a preset's name."""


class Cell(dict[str, TagValue]):
    """One scenario, flat: its `id`, then its parameters as the grid spells them."""

    __slots__ = ("folder",)
    folder: Path
    """The folder against which its relative file names are resolved."""

    @property
    def id(self) -> str:
        return str(self["id"])

    @property
    def tags(self) -> dict[str, TagValue]:
        return {name: value for name, value in self.items() if name != "id"}

    @property
    def parameters(self) -> dict[str, TagValue]:
        """What a simulator is given: no `id`, and each file by its absolute path."""
        parameters = {name: self._resolve(value) for name, value in self.tags.items()}
        if "log" in self and str(self.get("maneuver")).lower() == "replay":
            parameters["log"] = str(self.folder / str(self["log"]))  # A run's folder.
        return parameters

    @property
    def files(self) -> dict[str, str]:
        """The absolute path of each file that it names by a relative one."""
        paths = {value: self._resolve(value) for value in self.values() if isinstance(value, str)}
        return {name: str(path) for name, path in paths.items() if path != name}

    def describe(self) -> str:
        return " ".join(f"{name}={spell(value)}" for name, value in self.tags.items())

    def _resolve(self, value: TagValue) -> TagValue:
        if isinstance(value, str) and "." in value:
            path = self.folder / value
            try:
                if (
                    value.lower().endswith(_FILE_SUFFIXES)
                    or _IN_FILE.search(value)
                    or path.is_file()
                ):
                    return str(path)
            except OSError:  # Text that is too long to be a file's name.
                pass
        return value


def spell(value: TagValue) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def plain_name(text: str) -> str:
    """Text as part of a file's name, with nothing that a path, Tcl or CarMaker would interpret."""
    return re.sub(r"[^a-z0-9_-]+", "-", text.lower())[:40].strip("-")


def file_stem(cell: abc.Mapping[str, TagValue]) -> str:
    """The name of a cell's exported files: such as j-turn_mu0p4_50kph_, and then its id."""
    parts = [form.format(spell(cell[name])) for name, form in _STEM_PARTS.items() if name in cell]
    return "_".join(filter(None, (plain_name(part.replace(".", "p")) for part in parts))) or "cell"


def cell_id(parameters: abc.Mapping[str, TagValue]) -> str:
    """A hash of a cell's own names and values. Their order and letter case do not count."""
    text = ",".join([_encode(name, parameters[name]) for name in sorted(parameters)])
    return xxhash.xxh3_64_hexdigest(text.encode())


@lru_cache(maxsize=4096, typed=True)
def _encode(name: str, value: TagValue) -> str:
    return json.dumps([name, tag_key(value)[1]])


def load_grid(spec: GridLike) -> Grid:
    """Read and check a grid: a TOML file, a preset's name, or a dict of the file's shape."""
    grid = load(Grid, spec, PRESETS)
    if isinstance(spec, str | Path):
        grid._origin = str(spec)
        grid._folder = Path(spec).absolute().parent if Path(spec).is_file() else PRESETS
    return grid


def expand(specs: GridLike | Sequence[GridLike], notify: Notify = quiet) -> list[Cell]:
    """The cells of a grid, or of several, in order and each once.

    `notify` gets a warning for each exclusion that matches no cell.
    """
    grids = [load_grid(spec) for spec in (specs if isinstance(specs, list | tuple) else [specs])]  # type: ignore[arg-type]
    products = [
        [_Product(grid, case, number) for number, case in enumerate(grid.cases or [Case()], 1)]
        for grid in grids
    ]
    size = sum(case.size for cases in products for case in cases)
    if size > MAX_CELLS:
        count = f"{size:,}" if size < 10**15 else f"about 10^{math.log10(size):.0f}"
        raise SimlogError(
            f"{', '.join(grid._origin for grid in grids)}: {count} cells before exclusions, "
            f"and the limit is {MAX_CELLS:,}.",
            'Use larger steps, or draw some: sample = { method = "sobol", count = 1024 }',
        )
    cells: dict[str, Cell] = {}
    files: dict[str, str] = {}
    for grid, cases in zip(grids, products, strict=True):
        folder = grid._folder or Path.cwd()
        for parameters in _included(grid, cases, notify):
            cell = Cell(id=cell_id(parameters), **parameters)
            cell.folder = folder
            cells.setdefault(cell.id, cell)
            if len(grids) > 1:
                _check_files(cell, files, grid._origin)
    return list(cells.values())


def _check_files(cell: Cell, seen: dict[str, str], origin: str) -> None:
    """Refuse a relative name that means another file in an earlier grid: their ids would clash."""
    for name, path in cell.files.items():
        first = seen.setdefault(name.casefold(), path)
        if first != path and Path(first).resolve() != Path(path).resolve():
            raise SimlogError(
                f'{origin}: in another grid, "{name}" stands for {first}.',
                "Give different files different names.",
            )


class _Product:
    """One case's Cartesian product, which is counted without being listed."""

    def __init__(self, grid: Grid, case: Case, number: int) -> None:
        values = grid.vary.values | case.values
        self._names = sorted(values, key=lambda name: (*_LEADING_NAMES, name).index(name))
        self._sample = sample = case.sample or grid.sample
        self._crossed: dict[str, Axis] = {}
        self._drawn: dict[str, Axis] = {}
        for name in self._names:
            axis = Axis(values[name])
            if sample and name not in sample.each and (axis.size > 1 or axis.continuous):
                self._drawn[name] = axis
            elif axis.continuous:
                place = f"cases[{number}]" if name in case.values else "vary"
                raise SimlogError(
                    f"{grid._origin}: {place}.{name}: the range has no step.",
                    "Give it a step or a count, or draw from it with a sample.",
                )
            else:
                self._crossed[name] = axis
        draws = sample.count if sample and self._drawn else 1
        self.size = draws * math.prod(axis.size for axis in self._crossed.values())

    def __iter__(self) -> Iterator[dict[str, TagValue]]:
        points = draw(self._sample, self._drawn) if self._sample and self._drawn else [{}]
        ordered: dict[str, TagValue] = dict.fromkeys(self._names, 0)
        for values in product(*(axis.values() for axis in self._crossed.values())):
            ordered.update(zip(self._crossed, values, strict=True))
            for point in points:
                yield ordered | point


def _included(
    grid: Grid, products: Iterable[_Product], notify: Notify
) -> Iterator[dict[str, TagValue]]:
    exclusions = list(enumerate(map(_matcher, grid.exclude), 1))
    unused, empty = {number for number, _ in exclusions}, True
    for case in products:
        for parameters in case:
            if matched := [number for number, matches in exclusions if matches(parameters)]:
                unused.difference_update(matched)
            else:
                empty = False
                yield parameters
    if empty:
        raise SimlogError(f"{grid._origin}: every cell is excluded.", "Narrow the exclusions.")
    for number in sorted(unused):
        notify(WarningText(f"{grid._origin}: exclude[{number}] matches no cell."))


def _matcher(exclusion: ParameterTable) -> Callable[[dict[str, TagValue]], bool]:
    @lru_cache(maxsize=4096, typed=True)
    def listed(name: str, value: TagValue) -> bool:
        return any(
            part.includes(value)
            if isinstance(part, ValueRange)
            else tag_key(part) == tag_key(value)
            for part in exclusion.values[name]
        )

    names = list(exclusion.values)
    return lambda cell: all(name in cell and listed(name, cell[name]) for name in names)


def summarize(cells: Iterable[Cell]) -> dict[str, tuple[int, dict[str, list[TagValue]]]]:
    """For each maneuver, its count of cells and each parameter's values, sorted."""
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(spell(cell.get("maneuver", "")).lower(), []).append(cell)
    summary = {}
    for maneuver, group in groups.items():
        values = {}
        for name in dict.fromkeys(name for cell in group for name in cell):
            if name not in ("id", "maneuver"):
                distinct = {tag_key(cell[name]): cell[name] for cell in group if name in cell}
                values[name] = [distinct[key] for key in sorted(distinct)]
        summary[maneuver] = len(group), values
    return summary
