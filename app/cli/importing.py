"""`simlog import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simlog.cli.describing import describe_run
from simlog.cli.options import DEFAULT_LOGS, Json, Logs, Tags
from simlog.cli.output import note, print_json, progress_bar, say, typed, warn

if TYPE_CHECKING:
    from simlog.logger.runs.run import Run

_OUTCOMES = {"new": "Imported", "known": "Already imported", "replaced": "Imported again"}
_IN_FULL = 10
"""Of more runs than this, `simlog show` gives the streams and channels."""


def import_(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH", help="A bag, table or log, or a folder of them.", readable=False
        ),
    ],
    mapping: Annotated[
        list[Path] | None,
        typer.Option(
            "--mapping",
            metavar="FILE",
            help="Adds to or overrides the built-in mapping. With --merge, one for each file.",
        ),
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Join the files of one drive into one run.")
    ] = False,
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
    from simlog.logger.importers.importing import ImportReport, import_paths
    from simlog.schemas.tags import parse_tags

    with progress_bar("Finding recordings") as progress:
        given, tags, msgs = mapping or [], parse_tags(tag), msg or ()
        if merge:
            from simlog.logger.importers.merge.merging import merge_paths

            report = ImportReport([merge_paths(paths, logs, given, tags, msgs, progress)])
        elif len(given) > 1:
            raise typer.BadParameter("only --merge takes several.", param_hint="--mapping")
        else:
            report = import_paths(paths, logs, next(iter(given), None), tags, msgs, progress)
    if as_json:
        print_json(
            [
                {"path": str(each.path), "outcome": each.outcome, **each.run.summary()}
                | ({"draft": str(each.draft)} if each.draft else {})
                for each in report.imported
            ]
        )
    for each in () if as_json else report.imported:
        say(f"{_OUTCOMES[each.outcome]} {each.path} as run {each.run.id}")
        if each.draft is None:
            describe_run(each.run, tables=len(report.imported) <= _IN_FULL)
        else:
            _show_draft(each.run, each.draft, logs)
    for error in report.failed.values():
        warn(error, "error")
    if report.failed:
        raise typer.Exit(1)


def _show_draft(run: "Run", draft: Path, logs: Path) -> None:
    for each in run.manifest.notes:
        note(each)
    rows = sum(info.rows for info in run.manifest.streams.values())
    say(f"All {rows:,} rows are stored. The source is not known, so no channel is mapped yet.")
    say(f"A draft mapping is in {draft}. Check it, then confirm it with:")
    say(f"    {typed('map', run.id, draft, logs=logs)}")
