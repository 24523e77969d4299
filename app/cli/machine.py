"""Commands that set a machine up: doctor, install-ac-app, restore-ac and schema."""

from typing import Annotated

import typer

from simlog.cli.options import (
    DEFAULT_LOGS,
    Documents,
    GameDir,
    GamePort,
    Json,
    Logs,
    Pages,
    ThroughOverlays,
)
from simlog.cli.output import print_json, progress_bar, say, show, table

_STYLES = {"ok": "green", "failed": "red", "absent": "yellow"}


def doctor(
    links: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="LINK",
            help="ros, carmaker, game, pages, udp, app, capture or disk. Those named must work.",
            show_default="all",
        ),
    ] = None,
    host: Annotated[
        str, typer.Option(metavar="H", help="The machine of the game or CarMaker.")
    ] = "127.0.0.1",
    port: GamePort = 9996,
    carmaker_port: Annotated[int, typer.Option(metavar="P", help="Its -cmdport.")] = 16660,
    pages: Pages = None,
    game_dir: GameDir = None,
    documents: Documents = None,
    through_overlays: ThroughOverlays = False,
    discover: Annotated[
        bool, typer.Option("--discover", help="Also look for ROS 2 topics on the network.")
    ] = False,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Try each link to a simulator, and say how to fix those that fail."""
    from simlog.scenarios.doctor import Setup, diagnose

    setup = Setup(
        logs, host, port, carmaker_port, pages, game_dir, documents, through_overlays, discover
    )
    with progress_bar("Trying the links"):
        findings = diagnose(links or (), setup)
    if as_json:
        print_json(findings)
    else:
        links_table = table("link", "state", "")
        for finding in findings:
            text = f"{finding.message}\n{finding.remedy}".strip()
            links_table.add_row(finding.link, finding.state, text, style=_STYLES[finding.state])
        show(links_table)
    if any(finding.state == "failed" for finding in findings):
        raise typer.Exit(1)


def install_app(
    game_dir: GameDir = None,
    documents: Documents = None,
    pages: Pages = None,
    as_json: Json = False,
) -> None:
    """Install and enable simlog's app inside Assetto Corsa."""
    from simlog.logger.bridges.assetto.install import install_ac_app

    path = install_ac_app(game_dir, documents, pages)
    if as_json:
        print_json({"path": path})
    else:
        say(f"Installed and enabled {path}")
        say("Start a new session, then run: simlog record ac --via app")


def restore(game_dir: GameDir = None, documents: Documents = None, as_json: Json = False) -> None:
    """Give back Assetto Corsa's settings after a sweep that a power cut ended."""
    from simlog.scenarios.simulators.assetto.backup import restore_ac

    restored = restore_ac(game_dir, documents)
    if as_json:
        print_json({"restored": restored})
    else:
        say("Your settings are back." if restored else "Nothing to restore.")


def schema(
    kind: Annotated[
        str,
        typer.Argument(metavar="KIND", help="mapping, grid, recipe, car, run, dataset or model."),
    ],
    as_json: Json = False,
) -> None:
    """Print the JSON Schema of one of simlog's files."""
    from simlog.schemas.json_schema import json_schema

    print_json(json_schema(kind))
