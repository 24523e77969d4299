"""`simlog import`."""

import importlib
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simlog.cli.describing import describe_run
from simlog.cli.options import DEFAULT_LOGS, Json, Logs, Tags, TagsFromName, TagsFromTable
from simlog.cli.output import counted, note, notify, print_json, progress_bar, say, typed, warn

if TYPE_CHECKING:
    from simlog.logger.runs.run import Run

_OUTCOMES = {"new": "Imported", "known": "Already imported", "replaced": "Imported again"}
_MAX_NAMES = 5
_MAX_RUNS_IN_DETAIL = 10
"""With more runs than this, their streams and channels are left to `simlog show`."""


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
    tags_from_name: TagsFromName = None,
    tags_from_table: TagsFromTable = None,
    msg: Annotated[
        list[Path] | None,
        typer.Option(
            "--msg", metavar="DIR", help="A package or workspace with .msg files. May be repeated."
        ),
    ] = None,
    dbc: Annotated[
        list[Path] | None,
        typer.Option(
            "--dbc",
            metavar="FILE",
            help="Defines a CAN log's messages. BUS=FILE is for one bus only. May be repeated.",
        ),
    ] = None,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Store recordings as runs. Importing one again keeps your later fixes, tags and marks."""
    # No import multiplies large matrices, and OpenBLAS's threads spin for 0.1 s each as they start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from simlog.logger.importers.importing import ImportReport, import_paths
    from simlog.schemas.tags import parse_tags

    if dbc:
        _load_python_can()
    with progress_bar("Finding recordings") as progress:
        mappings, tags, msg_dirs = mapping or [], parse_tags(tag), msg or ()
        if merge and (tags_from_name or tags_from_table):
            raise typer.BadParameter(
                "give its run such tags with `simlog tag`.", param_hint="--merge"
            )
        if merge:
            from simlog.logger.importers.merge.merging import merge_paths

            merged = merge_paths(paths, logs, mappings, tags, msg_dirs, progress, dbc or ())
            report = ImportReport([merged])
        elif len(mappings) > 1:
            raise typer.BadParameter("only --merge takes several.", param_hint="--mapping")
        else:
            only = mappings[0] if mappings else None
            report = import_paths(
                paths,
                logs,
                only,
                tags,
                msg_dirs,
                progress,
                dbc or (),
                tags_from_name=tags_from_name,
                tags_from_table=tags_from_table,
                notify=notify,
            )
    if as_json:
        print_json(
            [
                {"path": str(item.path), "outcome": item.outcome, **item.run.summary()}
                | ({"draft": str(item.draft)} if item.draft else {})
                | ({"kept": item.kept} if item.kept else {})
                for item in report.imported
            ]
        )
    else:
        few = len(report.imported) <= _MAX_RUNS_IN_DETAIL
        last_with = {item.draft: item for item in report.imported}
        for item in report.imported:
            say(
                f"{_OUTCOMES[item.outcome]} {item.path} as run {item.run.id}, named {item.run.name}"
            )
            if item.draft is None or item.run.manifest.mapping.entries:
                describe_run(item.run, tables=few)
            else:
                _show_unmapped(item.run)
            if item.draft is not None and (few or last_with[item.draft] is item):
                _show_draft(item.run, item.draft, logs)
                if not few:
                    say("For all logs with these columns, import them again with it as --mapping.")
    for item in report.imported:
        if item.kept:
            warn(item.kept)
    if report.skipped:
        names = ", ".join(path.name for path in report.skipped[:_MAX_NAMES])
        more = ", ..." if len(report.skipped) > _MAX_NAMES else "."
        say(f"Skipped {counted(len(report.skipped), 'file')}: {names}{more} Name one to see why.")
    for error in report.failed.values():
        warn(error, "error")
    if report.failed:
        raise typer.Exit(1)


def _load_python_can() -> None:
    """Without its MDF reader, which simlog does not use and which takes a second to load.

    That reader then stays missing in this process, so the Python API does not do this.
    """
    if "asammdf" not in sys.modules:
        sys.modules["asammdf"] = None  # type: ignore[assignment]
        try:
            with suppress(ImportError):  # The importer names the extra.
                importlib.import_module("can")
        finally:
            del sys.modules["asammdf"]


def _show_unmapped(run: "Run") -> None:
    for text in run.manifest.notes:
        note(text)
    rows = sum(info.rows for info in run.manifest.streams.values())
    stored = f"All {rows:,} rows are stored."
    if unread := sum(info.lost_at_least for info in run.manifest.streams.values()):
        stored = f"{rows:,} rows are stored, and {unread:,} could not be read."
    elif run.status != "complete":
        stored = f"{rows:,} rows are stored, and the rest could not be read."
    say(f"{stored} The source is not known, so no channel is mapped yet.")


def _show_draft(run: "Run", draft: Path, logs: Path) -> None:
    from simlog.logger.importers.drafts.text import unsure_keys
    from simlog.schemas.errors import SimlogError
    from simlog.schemas.userfiles import read_text

    more = " of further channels" if run.manifest.mapping.entries else ""
    say(f"A draft mapping{more} is in {draft}. Read it, then confirm it with:")
    say(f"    {typed('map', run.id, draft, logs=logs)}")
    with suppress(SimlogError):  # The user may have saved it as something else.
        if unsure := unsure_keys(read_text(draft)):
            say(f"Unsure, and taken only with --all: {', '.join(unsure)}.")
