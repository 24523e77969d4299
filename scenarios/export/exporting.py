"""`simlog scenarios export`: a grid as the files that another simulator runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from simlog.logger.fs.outputs import output_files, write_files
from simlog.scenarios.grid.cells import Cell, GridLike, expand, plain_name
from simlog.scenarios.simulators.builtin.runner import BuiltIn
from simlog.scenarios.simulators.carmaker.outputs import OUTPUTS, output_quantities
from simlog.scenarios.simulators.carmaker.project import (
    SeriesWriter,
    Templates,
    TestRuns,
)
from simlog.schemas.errors import SimlogError, UsageError, require_extra, suggest
from simlog.schemas.progress import Notify, Progress, quiet

FORMATS = ("carmaker", "openscenario")
MAX_CELLS = 100_000


@dataclass
class Export:
    cells: int
    files: list[Path] = field(default_factory=list)
    series: Path | None = None
    """For CarMaker, the test series that drives every cell."""
    lacking: list[str] = field(default_factory=list)
    """For CarMaker, the quantities that the project's output list lacks, or else the stock one."""
    outputs: Path | None = None
    """An output list that has them."""


def export_scenarios(
    specs: GridLike | Sequence[GridLike],
    to: str,
    out: str | Path,
    *,
    template: Templates | None = None,
    vehicle: str | None = None,
    carmaker_version: int | None = None,
    open_loop: bool = False,
    force: bool = False,
    progress: Progress = quiet,
    notify: Notify = quiet,
) -> Export:
    """Write the files of every cell below `out`, or none if a cell cannot be written.

    For CarMaker, `out` is laid out as a project and may be one. A file with other content is
    replaced only with `force`. For OpenSCENARIO, `open_loop` makes steering maneuvers turn the
    steering wheel, which needs a player with vehicle dynamics. CarMaker's always do.
    """
    out, to = Path(out), to.strip().lower()
    if to not in FORMATS:
        raise UsageError(f'simlog cannot export to "{to}".', suggest(to, FORMATS))
    if to != "carmaker" and (template or vehicle or carmaker_version):
        raise UsageError(
            "a template, a vehicle and a version are CarMaker's options.", "Leave them out."
        )
    cells = expand(specs, notify)
    if len(cells) > MAX_CELLS:
        raise SimlogError(
            f"the grid has {len(cells):,} cells, and an export takes at most {MAX_CELLS:,}.",
            "Split the grid, or draw a sample from it.",
        )
    result = Export(len(cells))
    series = None
    written: dict[str, None] = {}
    if to == "carmaker":
        testruns = TestRuns(template, out, vehicle, carmaker_version)
        series = SeriesWriter(testruns, _grid_name(specs))
        validate, files_of = testruns.validate, series.add
    else:
        require_extra("scenariogeneration", "formats")
        from simlog.scenarios.export.openscenario import scenario_files

        validate = BuiltIn().validate
        once = cache(notify)
        files_of = partial(scenario_files, written=written, open_loop=open_loop, notify=once)
    for cell in cells:
        with _naming(cell):
            validate(cell.parameters)
    with output_files(out, force) as staging:

        def add(files: Mapping[str, bytes]) -> None:
            """Cells share roads, and each is written once."""
            write_files(staging, {name: files[name] for name in files if name not in written})
            written.update(dict.fromkeys(files))

        for done, cell in enumerate(cells, 1):
            with _naming(cell):
                add(files_of(cell))
            progress("Writing", done, len(cells))
        if series is not None:
            result.lacking, outputs = output_quantities(out)
            add({series.path: bytes(series.file), f"{OUTPUTS}_simlog": outputs})
            result.series, result.outputs = out / series.path, out / f"{OUTPUTS}_simlog"
    result.files = [out / name for name in written]
    return result


def _grid_name(specs: GridLike | Sequence[GridLike]) -> str:
    listed = specs if isinstance(specs, list | tuple) else [specs]
    stems = [plain_name(Path(spec).stem) for spec in listed if isinstance(spec, str | Path)]
    return "+".join(filter(None, stems))[:120] or "grid"


@contextmanager
def _naming(cell: Cell) -> Iterator[None]:
    try:
        yield
    except SimlogError as error:
        raise SimlogError(f"the cell {cell.describe()}: {error.problem}", error.remedy) from None
