"""A run and its findings in words, as the commands that make, mend and check runs print them."""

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


def lost(infos: "list[StreamInfo]") -> str:
    known = [info for info in infos if info.lost is not None]
    total = sum(info.lost or 0 for info in known)
    if not known or (total == 0 and len(known) < len(infos)):
        return "unknown"
    estimated = any(info.losses and info.losses.basis == "estimated" for info in known)
    return f"{total:,}{' estimated' if estimated else ''}"


def lost_and_why(info: "StreamInfo") -> str:
    causes = info.losses.causes if info.losses else {}
    why = ", ".join(f"{cause} {count:,}" for cause, count in causes.items() if count)
    return f"{lost([info])} ({why})" if why else lost([info])


def describe_run(run: "Run", notes: bool = True, tables: bool = True) -> None:
    """Print what a run holds and lost, where its channels and time come from, and its check."""
    if tables:
        _show_tables(run)
    for each in run.manifest.notes if notes else ():
        note(each)
    summarize(run)


def _show_tables(run: "Run") -> None:
    manifest = run.manifest
    streams = table("stream", "type", "rows>", "lost")
    for name, info in sorted(manifest.streams.items()):
        streams.add_row(name, info.type or "", f"{info.rows:,}", lost_and_why(info))
    show(streams)
    channels = table("channel", "from", "with", "passed over")
    for name, entry in manifest.mapping.channels.items():
        if entry is not None:
            others = [s for s in manifest.alternatives.get(name, []) if s != entry.source]
            if len(manifest.streams) > 1:  # The stream alone tells them apart.
                others = [other.partition(":")[0] for other in others]
            channels.add_row(name, entry.source, entry.conversion, ", ".join(others))
    if channels.rows:
        show(channels)
        say(f"clock: {run.clock}")
    else:
        mend = typed("map", run.id, "FILE", logs=run.folder.parent)
        say(f"No standard channel is mapped. Add some with: {mend}")


def summarize(run: "Run") -> None:
    """The end of an import or a recording. The data are stored by now, whatever happens here."""
    try:
        from simlog.logger.check.runs import first_findings

        found = first_findings(run.reader.copy())
    except Exception as error:
        cause = str(error) or type(error).__name__
        warn(f"run {run.id} is stored, but could not be checked: {cause}")
        return
    logs = run.folder.parent
    say(f"check: {tally(found)}")
    for finding in found:
        if finding.severity != "note":
            describe_finding(finding)
    advise(found, logs)


def describe_finding(finding: "Finding") -> None:
    label = "waived" if finding.waived else finding.severity
    say(f"  {typer.style(label, fg=_COLOURS.get(label))} [{finding.key}] {finding.message}")
    for line in (finding.mend or "").splitlines() if not finding.waived else ():
        say(f"      mend: {line}")


def tally(found: "list[Finding]") -> str:
    counts = Counter("waived" if finding.waived else finding.severity for finding in found)
    parts = [counted(counts[kind], kind) for kind in ("error", "warning", "note")]
    return ", ".join(parts + [f"{counts['waived']:,} waived"] * bool(counts["waived"]))


def advise(found: "list[Finding]", logs: Path) -> None:
    if first := next((finding for finding in found if finding.fails and finding.channel), None):
        mend = typed("map", first.run, "FILE", logs=logs)
        say(f"To mend, put such lines under [channels] in a file and run: {mend}")
        say(f"If the data are right after all: {typed('waive', first.run, first.key, logs=logs)}")
