"""`simlog doctor`"""

from dataclasses import asdict
from typing import Annotated

import typer

from simlog.cli.common import DEFAULT_LOGS, Json, Logs, print_json, show, table
from simlog.cli.record_ac import Documents, GameDir, Pages, Port, ThroughOverlays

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
    port: Port = 9996,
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
    """Try each link to a simulator, and say how to mend those that fail."""
    from simlog.scenarios.doctor import Setup, diagnose

    setup = Setup(
        logs, host, port, carmaker_port, pages, game_dir, documents, through_overlays, discover
    )
    findings = diagnose(links or (), setup)
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        made = table("link", "state", "")
        for one in findings:
            text = f"{one.message}\n{one.remedy}".strip()
            made.add_row(one.link, one.state, text, style=_STYLES[one.state])
        show(made)
    if any(finding.state == "failed" for finding in findings):
        raise typer.Exit(1)
