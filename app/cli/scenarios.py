"""`simlog scenarios`: list a grid's cells, drive them, follow a sweep, and export them."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simlog.cli.options import (
    DEFAULT_LOGS,
    Cluster,
    Force,
    Json,
    Logs,
    Plugins,
    Workers,
    load_plugins,
)
from simlog.cli.output import (
    counted,
    note,
    notify,
    print_json,
    progress_bar,
    say,
    show,
    table,
    warn,
)
from simlog.cli.simulators import Template, Vehicle, Version, takes_simulator

if TYPE_CHECKING:
    from simlog.scenarios.simulators import Simulator
    from simlog.scenarios.sweep.status import SweepStatus
    from simlog.schemas.tags import TagValue

app = typer.Typer(help="List, drive and export grids of scenarios.", no_args_is_help=True)

Specs = Annotated[
    list[str], typer.Argument(metavar="SPEC", help="A grid's TOML file, or a preset's name.")
]

_LISTED = 8
_COUNTS = ("planned", "done", "failed", "rejected", "waiting")


@app.command()
def grid(specs: Specs, as_json: Json = False) -> None:
    """List the cells of a grid."""
    from simlog.scenarios.grid.cells import expand, summarize

    cells = expand(specs, notify)
    if as_json:
        print_json(cells)
        return
    listing = table("maneuver", "cells>", "parameters")
    for maneuver, (count, parameters) in summarize(cells).items():
        lines = (f"{name}: {_abridged(values)}" for name, values in parameters.items())
        listing.add_row(maneuver or "-", f"{count:,}", "\n".join(lines))
    show(listing)
    say(counted(len(cells), "cell"))


@app.command()
@takes_simulator
def run(
    simulator: "Simulator",
    context: typer.Context,
    specs: Specs,
    cluster: Cluster = None,
    workers: Workers = None,
    retry_rejected: Annotated[
        bool, typer.Option("--retry-rejected", help="Drive rejected cells again too.")
    ] = False,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Drive the cells that have no run yet."""
    from simlog.scenarios.sweep.driving import run_sweep

    # A bar would draw over the prompts for a person.
    with progress_bar("Planning", shown=not context.params["manual"]) as progress:
        result = run_sweep(
            specs,
            logs,
            simulator,
            workers=workers,
            cluster=cluster,
            retry_rejected=retry_rejected,
            progress=progress,
            notify=notify,
        )
    _report(result, as_json)
    if not as_json:
        say(f"Drove {counted(result.driven, 'cell')} into {logs}. {_totals(result)}")
    if result.counts()["failed"]:
        raise typer.Exit(1)


@app.command()
@takes_simulator
def status(
    simulator: "Simulator", specs: Specs, logs: Logs = DEFAULT_LOGS, as_json: Json = False
) -> None:
    """Show which cells are done, failed and rejected, by friction and speed."""
    from simlog.scenarios.sweep.status import sweep_status

    with progress_bar("Looking up the cells"):
        result = sweep_status(specs, logs, simulator, notify=notify)
    if not as_json:
        for name in ("mu", "speed_kph"):
            if groups := result.by(name):
                listing = table(f"{name}>", *(f"{count}>" for count in _COUNTS))
                for label, counts in groups.items():
                    listing.add_row(label, *(f"{counts[count]:,}" for count in _COUNTS))
                show(listing)
                say("")
        say(_totals(result))
    _report(result, as_json)


@app.command()
def export(
    specs: Specs,
    to: Annotated[str, typer.Option(metavar="FORMAT", help="carmaker or openscenario.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A folder, or a CarMaker project.")],
    force: Force = False,
    plugins: Plugins = None,
    template: Template = None,
    vehicle: Vehicle = None,
    carmaker_version: Version = None,
    open_loop: Annotated[
        bool,
        typer.Option(
            "--open-loop", help="OpenSCENARIO: turn the wheel, for a player with vehicle dynamics."
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a grid as files for another simulator."""
    from simlog.scenarios.export.exporting import export_scenarios

    load_plugins(plugins)
    with progress_bar("Planning") as progress:
        result = export_scenarios(
            specs,
            to,
            out,
            template=template,
            vehicle=vehicle,
            carmaker_version=carmaker_version,
            open_loop=open_loop,
            force=force,
            progress=progress,
            notify=notify,
        )
    if as_json:
        print_json(result)
        return
    say(f"Wrote {counted(len(result.files), 'file')} for {counted(result.cells, 'cell')} in {out}")
    if result.series:
        say(f"Load this in CarMaker's Test Manager: {result.series}")
    if result.lacking:
        say(f"Add these output quantities: {' '.join(result.lacking)}")
        say(f"This list has them: {result.outputs}")


def _report(result: "SweepStatus", as_json: bool) -> None:
    """Failed and rejected cells, with those of one cause named once."""
    if as_json:
        print_json(result.summary())
    faulty = [entry for entry in result.cells if entry.state in ("failed", "rejected")]
    causes = Counter((entry.state, entry.reason) for entry in faulty)
    first = {(entry.state, entry.reason): entry.cell for entry in reversed(faulty)}
    for (state, reason), count in sorted(causes.items(), key=lambda cause: cause[0][0])[:_LISTED]:
        others = f" and {count - 1:,} more" if count > 1 else ""
        warn(f"{first[state, reason].describe()}{others}: {reason}", state)
    if len(causes) > _LISTED:
        note(f"{len(causes) - _LISTED:,} more causes. `status --json` lists every cell.")


def _totals(result: "SweepStatus") -> str:
    counts = result.counts()
    return f"{', '.join(f'{counts[name]:,} {name}' for name in _COUNTS)}."


def _abridged(values: "list[TagValue]") -> str:
    from simlog.scenarios.grid.cells import spell

    if len(values) <= 12:
        return ", ".join(map(spell, values))
    return f"{spell(values[0])} ... {spell(values[-1])} ({len(values):,} values)"
