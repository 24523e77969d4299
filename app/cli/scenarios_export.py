"""`simlog scenarios export`, and the options that it shares with the other `scenarios` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from simlog.cli.common import say, stage_progress
from simlog.cli.training import notify

Specs = Annotated[
    list[str], typer.Argument(metavar="SPEC...", help="A grid's TOML file, or a preset's name.")
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="Registers maneuvers or simulators."),
]


def _carmaker(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="CarMaker")


Project = Annotated[Path | None, _carmaker("--project", "DIR", "The project that it has open.")]
Port = Annotated[int | None, _carmaker("--port", "N", "Its command port, if not 16660.")]
Template = Annotated[
    list[str] | None,
    _carmaker("--template", "[MANEUVER=]FILE", "A TestRun of yours to patch. May be repeated."),
]
Vehicle = Annotated[str | None, _carmaker("--vehicle", "NAME", "A vehicle in Data/Vehicle.")]
Version = Annotated[
    int | None, _carmaker("--carmaker-version", "N", "The version to write for, if not 12.")
]
Topics = Annotated[
    list[str] | None,
    _carmaker("--topic", "TOPIC", "Record this ROS 2 topic in place of the ERG. May be repeated."),
]
Manual = Annotated[bool | None, _carmaker("--manual", None, "Prompt a person at the wheel.")]
Timeout = Annotated[float | None, _carmaker("--timeout", "S", "The limit for one simulation.")]
Mapping = Annotated[
    Path | None, _carmaker("--mapping", "FILE", "Maps the topics, or overrides the ERG's mapping.")
]


def export(
    specs: Specs,
    to: Annotated[str, typer.Option(metavar="FORMAT", help="carmaker or openscenario.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A folder, or a CarMaker project.")],
    force: Annotated[
        bool, typer.Option("--force", help="Replace files that are yours or were edited.")
    ] = False,
    plugins: Plugins = None,
    template: Template = None,
    vehicle: Vehicle = None,
    carmaker_version: Version = None,
) -> None:
    """Write a grid as files for another simulator."""
    from simlog.scenarios.export import export_scenarios
    from simlog.scenarios.plugins import load_plugin

    for plugin in plugins or ():
        load_plugin(plugin)
    with stage_progress() as progress:
        made = export_scenarios(
            specs,
            to,
            out,
            template=template,
            vehicle=vehicle,
            carmaker_version=carmaker_version,
            force=force,
            progress=progress,
            notify=notify,
        )
    say(f"Wrote {len(made.files):,} files for {made.cells:,} cell{'s' * (made.cells > 1)} in {out}")
    if made.series:
        say(f"Load this in CarMaker's Test Manager: {made.series}")
    if made.lacking:
        say(f"Add these output quantities: {' '.join(made.lacking)}")
        say(f"This list has them: {made.outputs}")
