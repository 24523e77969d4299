"""`simlog import`."""

from pathlib import Path
from typing import Annotated

import typer

from simlog.cli.common import (
    DEFAULT_LOGS,
    Json,
    Logs,
    MappingFile,
    Tags,
    print_json,
    progress_bar,
    say,
    warn,
)
from simlog.cli.record import show_contents

_OUTCOMES = {"new": "Imported", "known": "Already imported", "replaced": "Imported again"}


def import_(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...", help="A bag, a bare data file, or a folder of them.", readable=False
        ),
    ],
    mapping: MappingFile = None,
    tag: Tags = None,
    msg: Annotated[
        list[Path] | None,
        typer.Option(
            "--msg", metavar="DIR", help="A package or workspace with .msg files. May be repeated."
        ),
    ] = None,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Store recordings as runs. Importing one again only applies the new tags and mapping."""
    from simlog.logger.files.importing import import_paths
    from simlog.schemas.tags import parse_tags

    with progress_bar() as bar:
        task = bar.add_task("", total=1.0)
        report = import_paths(
            paths,
            logs,
            mapping,
            parse_tags(tag),
            msg or (),
            lambda path, share: bar.update(task, description=path.name, completed=share),
        )
    if as_json:
        print_json(
            [
                {"path": str(each.path), "outcome": each.outcome, **each.run.summary()}
                for each in report.imported
            ]
        )
    for each in () if as_json else report.imported:
        say(f"{_OUTCOMES[each.outcome]} {typer.format_filename(each.path)} as run {each.run.id}")
        show_contents(each.run)
        for note in each.run.manifest.notes:
            say(f"note: {note}")
    for error in report.failed.values():
        warn(error, "error")
    if report.failed:
        raise typer.Exit(1)
