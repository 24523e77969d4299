"""The commands that copy to and from object storage: `push` and `pull`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simlog.cli.options import Json, Where
from simlog.cli.output import counted, print_json, progress_bar, say, warn

if TYPE_CHECKING:
    from simlog.schemas.transfer import Transfer

Folder = Annotated[
    Path, typer.Argument(metavar="FOLDER", help="A dataset, a model, or a folder of runs.")
]
Url = Annotated[str, typer.Argument(metavar="URL", help="Like s3://bucket/folder.")]
Force = Annotated[bool, typer.Option("--force", help="Replace a copy that has other content.")]


def _report(result: "Transfer", verb: str, as_json: bool) -> None:
    from rich.filesize import decimal

    for failure in result.failed.values():
        warn(failure, "failed")
    if as_json:
        print_json(result)
    elif result.kind == "run":
        there = f"; {len(result.unchanged):,} already there" if result.unchanged else ""
        say(f"{verb} {counted(len(result.copied), 'run')}, {decimal(result.bytes)}{there}.")
    elif result.copied:
        say(f"{verb} the {result.kind}, {decimal(result.bytes)}.")
    else:
        say(f"The {result.kind} is already there.")
    if result.failed:
        raise typer.Exit(1)


def push(
    folder: Folder, url: Url, where: Where = None, force: Force = False, as_json: Json = False
) -> None:
    """Copy runs, a dataset or a model to object storage, and verify the copy."""
    from simlog import transfers
    from simlog.schemas.tags import parse_conditions

    conditions = parse_conditions(where)
    with progress_bar("Pushing") as progress:
        result = transfers.push(folder, url, where=conditions, force=force, progress=progress)
    _report(result, "Pushed", as_json)


def pull(
    url: Url, folder: Folder, where: Where = None, force: Force = False, as_json: Json = False
) -> None:
    """Copy runs, a dataset or a model from object storage, and verify the copy."""
    from simlog import transfers
    from simlog.schemas.tags import parse_conditions

    conditions = parse_conditions(where)
    with progress_bar("Pulling") as progress:
        result = transfers.pull(url, folder, where=conditions, force=force, progress=progress)
    _report(result, "Pulled", as_json)
