"""`simlog check`, `waive` and `coverage`."""

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simlog.cli.common import (
    DEFAULT_LOGS,
    Json,
    Logs,
    RunId,
    print_json,
    say,
    show,
    stage_progress,
    table,
    warn,
)

if TYPE_CHECKING:
    from simlog.logger.store.run import Run
    from simlog.schemas.findings import Finding

Runs = Annotated[
    list[str] | None, typer.Argument(metavar="RUN...", help="Ids, or the starts of them.")
]

_COLOURS = {"error": "red", "warning": "yellow"}


def _print(finding: "Finding") -> None:
    label = "waived" if finding.waived else finding.severity
    say(f"  {typer.style(label, fg=_COLOURS.get(label))} [{finding.key}] {finding.message}")
    for line in (finding.mend or "").splitlines() if not finding.waived else ():
        say(f"      mend: {line}")


def _tally(found: "list[Finding]") -> str:
    counts = Counter("waived" if finding.waived else finding.severity for finding in found)
    kinds = ("error", "warning", "note")
    parts = [f"{counts[kind]:,} {kind}{'s' * (counts[kind] != 1)}" for kind in kinds]
    return ", ".join(parts + [f"{counts['waived']:,} waived"] * bool(counts["waived"]))


def _advise(found: "list[Finding]") -> None:
    failed = [finding for finding in found if finding.fails and finding.channel]
    if failed:
        run = failed[0].run
        say(f"To mend, put such lines under [channels] in a file and run: simlog map {run} FILE")
        say(f"If the data are right after all: simlog waive {run} {failed[0].key}")


def summarize(run: "Run") -> None:
    """The end of an import or a recording. The data are stored by now, whatever happens here."""
    try:
        from simlog.logger.check.runs import first_findings

        found, share = first_findings(run.reader.copy())
    except Exception as error:
        warn(f"run {run.id} is stored, but could not be checked: {error or type(error).__name__}")
        return
    say(f"check: {_tally(found)}")
    if share < 1:
        say(f"  That is the first {max(share, 0.01):.0%} of the run. `simlog check` reads all.")
    for finding in found:
        if finding.severity != "note":
            _print(finding)
    _advise(found)


def check(
    runs: Runs = None,
    notes: Annotated[
        bool, typer.Option("--notes", help="Print notes, however many runs have some.")
    ] = False,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Check runs' timing, values and physics. Exits with 1 if it finds an error."""
    from simlog.logger.check.runs import check_runs

    with stage_progress() as progress:
        found = check_runs(runs or (), logs, progress)
    if as_json:
        print_json([finding.model_dump(mode="json") for finding in found])
    else:
        notes |= len({finding.run for finding in found}) <= 5
        shown = [finding for finding in found if notes or finding.severity != "note"]
        for run, group in groupby(shown, lambda finding: finding.run):
            say(f"run {run}")
            for finding in group:
                _print(finding)
        say(_tally(found) + ("." if len(shown) == len(found) else ". --notes prints the notes."))
        _advise(found)
    if any(finding.fails for finding in found):
        raise typer.Exit(1)


def waive(
    run: RunId,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="FINDING...", help="Like ay:sign, or a channel for all of its own."),
    ] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Kept with the waiver.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Take the waivers back.")] = False,
    logs: Logs = DEFAULT_LOGS,
) -> None:
    """Accept findings of the check, take that back, or list a run's waivers."""
    from simlog.logger.check import runs
    from simlog.logger.store.logs import open_run

    opened = open_run(run, logs)
    if names:
        runs.waive(opened, names, reason, undo)
    for key, why in opened.manifest.waived.items():
        say(f"waived {key}  {why}".rstrip())
    if not opened.manifest.waived:
        say(f"Run {opened.id} has no waivers.")


def coverage(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="A dataset's folder.")],
    runs: Runs = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a grid that fills the holes.")
    ] = None,
    car: Annotated[
        str | None, typer.Option(metavar="NAME", help="The grid's car. Default: the dataset's.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace any file at --out.")] = False,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Show where real logs leave a dataset's range."""
    from dataclasses import asdict

    from simlog.scenarios import coverage as covering
    from simlog.schemas.channels import CHANNELS

    report = covering.coverage(dataset, runs or (), logs)
    cells, unreached = covering.filling_cells(report, car) if out else ([], [])
    if out and cells:
        covering.write_grid(cells, out, force)
    if as_json:
        filling = {"cells": cells, "unreached": [asdict(hole) for hole in unreached]}
        print_json(report.summary() | (filling if out else {}))
        return
    ranges = table("channel", "log", "dataset", "", "outside>")
    for each in report.channels:
        spans = (f"{low:.3g} to {high:.3g}" for low, high in (each.log, each.dataset))
        ranges.add_row(each.channel, *spans, CHANNELS[each.channel].unit, f"{each.outside:.1%}")
    show(ranges)
    if report.visited:
        say("\n".join(["", *report.chart(), "# the log alone   o both   . the dataset alone"]))
        say(f"{report.outside:.1%} of the log lies in {len(report.holes)} holes of the dataset.")
    for note in report.notes:
        say(f"note: {note}")
    if cells:
        say(f"Wrote {len(cells)} cells. Drive them with: simlog scenarios run {out}")
    elif out:
        say(f"No cell is called for, so {out} was not written.")
    if unreached:
        say(f"{len(unreached)} holes are beyond {car or report.car}. Try another with --car.")
