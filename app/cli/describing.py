"""Printing a run and its findings, for the commands that create, map and check runs."""

import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from simlog.cli.output import counted, note, say, show, table, typed, warn

if TYPE_CHECKING:
    from simlog.logger.runs.run import Run
    from simlog.schemas.findings import Finding
    from simlog.schemas.run import StreamInfo

_COLOURS = {"error": "red", "warning": "yellow"}


def run_label(run_id: str, *logs: Path) -> str:
    """A run's name and id, for a message that has only the id."""
    from simlog.logger.runs.catalog import run_name

    name = run_name(next((f for f in logs if (f / run_id).exists()), logs[0]) / run_id)
    return run_id if name == run_id else f"{name} ({run_id})"


def lost_and_why(info: "StreamInfo") -> str:
    from simlog.schemas.run import describe_lost

    causes, lost = info.losses.causes if info.losses else {}, describe_lost([info])
    why = ", ".join(f"{cause} {count:,}" for cause, count in causes.items() if count)
    return f"{lost} ({why})" if why else lost


def describe_run(run: "Run", notes: bool = True, tables: bool = True) -> None:
    """Print what a run holds and lost, where its channels and time come from, and its check."""
    if tables:
        _show_tables(run)
    if notes:
        for text in run.manifest.notes:
            note(text)
    print_check(run)


def _show_tables(run: "Run") -> None:
    from simlog.logger.signals.extras import extra_sources
    from simlog.schemas.channels import WHEELS

    manifest = run.manifest
    streams = table("stream", "type", "rows>", "lost")
    for name, info in sorted(manifest.streams.items()):
        streams.add_row(name, info.type or "", f"{info.rows:,}", lost_and_why(info))
    show(streams)
    channels = table("channel", "from", "with", "alternatives")
    declared = manifest.mapping.declared
    for name, entry in manifest.mapping.entries.items():
        others = [s for s in manifest.alternatives.get(name, []) if s != entry.source]
        own = f"{entry.source}".partition(":")[0]  # Another stream is told apart by its name.
        others = [s if s.startswith(f"{own}:") else s.partition(":")[0] for s in others]
        unit = f" ({declared[name].unit or 'no unit'})" if name in manifest.mapping.custom else ""
        channels.add_row(name + unit, entry.source, entry.conversion, ", ".join(others))
    if channels.rows:
        show(channels)
        say(f"clock: {run.clock}")
    else:
        command = typed("map", run.id, "FILE", logs=run.folder.parent)
        say(f"No standard channel is mapped. Add some with: {command}")
    if extras := extra_sources(run.reader):
        names = dict.fromkeys(re.sub(f"_({'|'.join(WHEELS)})$", "_*", name) for name in extras)
        say(f"extra channels: {' '.join(names)}")


def print_check(run: "Run") -> None:
    """Check a run and print the result. The run is stored already, so a failure only warns."""
    try:
        from simlog.logger.check.runs import first_findings

        found = first_findings(run.reader.copy())
    except Exception as error:
        cause = str(error) or type(error).__name__
        warn(f"run {run.name} is stored, but could not be checked: {cause}")
        return
    say(f"check: {format_counts(found)}")
    for finding in found:
        if finding.severity != "note":
            describe_finding(finding)
    print_next_steps(found, run.folder.parent)


def describe_finding(finding: "Finding") -> None:
    label = "waived" if finding.waived else finding.severity
    say(f"  {typer.style(label, fg=_COLOURS.get(label))} [{finding.key}] {finding.message}")
    if not (finding.waived or finding.follows):  # The fix of its cause is its own.
        for heading, lines in ("mend", finding.mend), ("if confirmed", finding.unsure_mend):
            for line in (lines or "").splitlines():
                say(f"      {heading}: {line}")


def format_counts(found: "list[Finding]") -> str:
    counts = Counter("waived" if finding.waived else finding.severity for finding in found)
    parts = [counted(counts[kind], kind) for kind in ("error", "warning", "note")]
    if counts["waived"]:
        parts.append(f"{counts['waived']:,} waived")
    return ", ".join(parts)


def print_next_steps(found: "list[Finding]", logs: Path) -> None:
    if first := next((finding for finding in found if finding.fails and finding.channel), None):
        if any(finding.fixable for finding in found):
            runs = {finding.run for finding in found}
            command = typed("check", *(runs if len(runs) == 1 else ()), "--fix", logs=logs)
            say(f"To apply the `mend` lines: {command}")
        else:
            say(f"To correct a mapping: {typed('map', first.run, 'FILE', logs=logs)}")
        say(f"If the data are right after all: {typed('waive', first.run, first.key, logs=logs)}")
    unsure = (f for f in found if f.unsure_mend and f.severity != "note" and not f.waived)
    if first := next(unsure, None):
        command = typed("check", first.run, "--confirm", first.key, logs=logs)
        say(f"If you know that an unsure fault is there: {command}")
