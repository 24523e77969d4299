"""`simlog scenarios`: list a grid's cells, drive them, and see how far a sweep has come."""

import sys
from collections import Counter
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simlog.cli import scenarios_export as carmaker
from simlog.cli.common import (
    DEFAULT_LOGS,
    Json,
    Logs,
    print_json,
    say,
    show,
    stage_progress,
    table,
    warn,
)
from simlog.cli.record_ac import Documents, GameDir
from simlog.cli.scenarios_export import Plugins, Specs
from simlog.cli.training import notify

if TYPE_CHECKING:
    from simlog.scenarios.simulators import Simulator
    from simlog.scenarios.status import SweepStatus
    from simlog.schemas.tags import TagValue

app = typer.Typer(help="List, drive and follow grids of scenarios.", no_args_is_help=True)

Sim = Annotated[
    str, typer.Option("--sim", metavar="NAME", help="builtin, carmaker, ac or a plugin's.")
]
Options = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="K=V", help="An option of the simulator. May be repeated."),
]

_LISTED = 8
_COUNTS = ("planned", "done", "failed", "rejected", "waiting")


@app.command()
def grid(specs: Specs, as_json: Json = False) -> None:
    """List the cells of a grid."""
    from simlog.scenarios.grid import expand, summarize

    cells = expand(specs, notify)
    if as_json:
        print_json(cells)
        return
    made = table("maneuver", "cells>", "parameters")
    for maneuver, (count, parameters) in summarize(cells).items():
        lines = (f"{name}: {_some(values)}" for name, values in parameters.items())
        made.add_row(maneuver or "-", f"{count:,}", "\n".join(lines))
    show(made)
    say(_cells(len(cells)))


@app.command()
def run(
    specs: Specs,
    sim: Sim = "builtin",
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Drive on this Dask scheduler's workers.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Processes to drive in.", show_default="cores")
    ] = None,
    retry_rejected: Annotated[
        bool, typer.Option("--retry-rejected", help="Drive rejected cells again too.")
    ] = False,
    plugins: Plugins = None,
    options: Options = None,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
    project: carmaker.Project = None,
    template: carmaker.Template = None,
    vehicle: carmaker.Vehicle = None,
    carmaker_version: carmaker.Version = None,
    topics: carmaker.Topics = None,
    mapping: carmaker.Mapping = None,
    manual: carmaker.Manual = None,
    port: carmaker.Port = None,
    game_dir: GameDir = None,
    documents: Documents = None,
    timeout_s: carmaker.Timeout = None,
) -> None:
    """Drive the cells that have no run yet."""
    from simlog.scenarios.sweep import run_sweep

    with _stdout_free(as_json):
        simulator = _simulator(
            sim,
            plugins,
            options,
            project=project,
            template=template,
            vehicle=vehicle,
            carmaker_version=carmaker_version,
            topics=topics,
            mapping=mapping,
            manual=manual,
            port=port,
            game_dir=game_dir,
            documents=documents,
            timeout_s=timeout_s,
        )
        # A bar would draw over the prompts for a person.
        with nullcontext() if manual else stage_progress() as progress:
            result = run_sweep(
                specs,
                logs,
                simulator,
                workers=workers,
                cluster=cluster,
                retry_rejected=retry_rejected,
                progress=progress or (lambda *_: None),
                notify=notify,
            )
    _report(result, as_json)
    if not as_json:
        say(f"Drove {_cells(result.driven)} into {logs}. {_totals(result)}")
    if result.counts()["failed"]:
        raise typer.Exit(1)


@app.command()
def status(
    specs: Specs,
    sim: Sim = "builtin",
    plugins: Plugins = None,
    options: Options = None,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
    project: carmaker.Project = None,
    template: carmaker.Template = None,
    vehicle: carmaker.Vehicle = None,
    carmaker_version: carmaker.Version = None,
    topics: carmaker.Topics = None,
    mapping: carmaker.Mapping = None,
    manual: carmaker.Manual = None,
    port: carmaker.Port = None,
    game_dir: GameDir = None,
    documents: Documents = None,
) -> None:
    """Show which cells are done, failed and rejected, by friction and speed."""
    from simlog.scenarios.status import sweep_status

    with _stdout_free(as_json):
        simulator = _simulator(
            sim,
            plugins,
            options,
            project=project,
            template=template,
            vehicle=vehicle,
            carmaker_version=carmaker_version,
            topics=topics,
            mapping=mapping,
            manual=manual,
            port=port,
            game_dir=game_dir,
            documents=documents,
        )
        result = sweep_status(specs, logs, simulator, notify=notify)
    if not as_json:
        for name in ("mu", "speed_kph"):
            if groups := result.by(name):
                made = table(f"{name}>", *(f"{count}>" for count in _COUNTS))
                for label, counts in groups.items():
                    made.add_row(label, *(f"{counts[count]:,}" for count in _COUNTS))
                show(made)
                say("")
        say(_totals(result))
    _report(result, as_json)


app.command()(carmaker.export)


def _simulator(
    name: str, plugins: list[Path] | None, options: list[str] | None, **named: object
) -> "Simulator":
    """`named` holds options that have flags of their own. None means not given."""
    from simlog.scenarios.plugins import load_plugin
    from simlog.scenarios.simulators import get_simulator
    from simlog.schemas.tags import parse_tags

    for plugin in plugins or ():
        load_plugin(plugin)
    given = {key: value for key, value in named.items() if value is not None}
    return get_simulator(name, **{**parse_tags(options), **given})


def _stdout_free(as_json: bool) -> AbstractContextManager[object]:
    """With --json, what a plugin prints goes to standard error."""
    return redirect_stdout(sys.stderr) if as_json else nullcontext()


def _report(result: "SweepStatus", as_json: bool) -> None:
    """Failed and rejected cells, with those of one cause named once."""
    if as_json:
        print_json(result.summary())
    troubled = [one for one in result.cells if one.state in ("failed", "rejected")]
    causes = Counter((one.state, one.reason) for one in troubled)
    first = {(one.state, one.reason): one.cell for one in reversed(troubled)}
    for (state, reason), count in sorted(causes.items(), key=lambda cause: cause[0][0])[:_LISTED]:
        others = f" and {count - 1:,} more" if count > 1 else ""
        warn(f"{first[state, reason].describe()}{others}: {reason}", state)
    if len(causes) > _LISTED:
        warn(f"{len(causes) - _LISTED:,} more causes. `status --json` lists every cell.", "note")


def _totals(result: "SweepStatus") -> str:
    counts = result.counts()
    return f"{', '.join(f'{counts[name]:,} {name}' for name in _COUNTS)}."


def _cells(count: int) -> str:
    return f"{count:,} cell{'' if count == 1 else 's'}"


def _some(values: "list[TagValue]") -> str:
    from simlog.scenarios.grid import spell

    if len(values) <= 12:
        return ", ".join(map(spell, values))
    return f"{spell(values[0])} ... {spell(values[-1])} ({len(values):,} values)"
