"""Commands on stored runs: ls, show, tag, map and export."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simlog.cli.check import summarize
from simlog.cli.common import DEFAULT_LOGS, Json, Logs, RunId, print_json, say, show, table, warn

if TYPE_CHECKING:
    from simlog.logger.store.run import Run
    from simlog.schemas.run import StreamInfo


def _tags(run: "Run") -> str:
    return " ".join(f"{name}={value}" for name, value in run.tags.items())


def _lost(infos: "list[StreamInfo]") -> str:
    known = [info for info in infos if info.lost is not None]
    total = sum(info.lost or 0 for info in known)
    if not known or (total == 0 and len(known) < len(infos)):
        return "unknown"
    estimated = any(info.losses and info.losses.basis == "estimated" for info in known)
    return f"{total:,}{' estimated' if estimated else ''}"


def lost_and_why(info: "StreamInfo") -> str:
    causes = info.losses.causes if info.losses else {}
    why = ", ".join(f"{cause} {count:,}" for cause, count in causes.items() if count)
    return f"{_lost([info])} ({why})" if why else _lost([info])


def describe(run: "Run", notes: bool = True) -> None:
    """Print what a run holds and lost, where its channels and time come from, and its check."""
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
        say(f"No standard channel is mapped. Add some with: simlog map {run.id} FILE")
    for note in manifest.notes if notes else ():
        say(f"note: {note}")
    summarize(run)


def ls(logs: Logs = DEFAULT_LOGS, as_json: Json = False) -> None:
    """List the runs, and seal any whose recorder died."""
    from simlog.logger.store.logs import list_runs

    listing = list_runs(logs)
    if as_json:
        print_json(listing.summary())
    elif not listing.runs and not listing.damaged:
        say(f"No runs in {logs}. Add some with `simlog import` or `simlog record`.")
    else:
        # Padded by hand: a rich table takes seconds for ten thousand rows.
        rows = [("id", "status", "source", "streams", "rows", "lost", "tags")]
        for run in listing.runs:
            infos = list(run.manifest.streams.values())
            counts = (str(len(infos)), f"{sum(info.rows for info in infos):,}", _lost(infos))
            rows.append((run.id, run.status, run.manifest.source, *counts, _tags(run)))
        rows += [(run_id, "damaged", "", "", "", "", "") for run_id in listing.damaged]
        widths = [max(len(row[column]) for row in rows) for column in range(6)]
        line = "  ".join(
            f"{{:{side}{width}}}" for side, width in zip("<<<>>>", widths, strict=True)
        )
        say("\n".join(f"{line}  {{}}".format(*row).rstrip() for row in rows))
    for error in listing.damaged.values():
        warn(error)


def show_run(run: RunId, logs: Logs = DEFAULT_LOGS, as_json: Json = False) -> None:
    """Show a run's streams, channels, clock and timing."""
    from dataclasses import asdict

    from simlog.logger.store.logs import open_run

    opened = open_run(run, logs)
    timing = opened.timing()
    if as_json:
        print_json(opened.summary() | {"timing": {s: asdict(t) for s, t in timing.items()}})
        return
    say(f"run {opened.id}: {opened.status}, from {opened.manifest.source}  {_tags(opened)}".strip())
    describe(opened)
    counts = ("episodes", "gaps", "untimed", "reordered", "repeated")
    made = table("mapped stream", "Hz>", "seconds>", *(f"{name}>" for name in counts))
    for name, each in timing.items():
        numbers = (f"{getattr(each, count):,}" for count in counts)
        made.add_row(name, f"{each.rate_hz:.4g}", f"{each.duration_s:.1f}", *numbers)
    if timing:
        show(made)


def tag(
    run: RunId,
    tags: Annotated[list[str] | None, typer.Argument(metavar="K=V...")] = None,
    remove: Annotated[
        list[str] | None, typer.Option("--remove", metavar="K", help="A tag to take off.")
    ] = None,
    logs: Logs = DEFAULT_LOGS,
) -> None:
    """Add, change or remove a run's tags."""
    from simlog.logger.store.logs import open_run
    from simlog.schemas.tags import parse_tags

    opened = open_run(run, logs)
    opened.update(tags=parse_tags(tags), untag=remove or ())
    say(f"{opened.id}  {_tags(opened)}")


def mend(
    run: RunId,
    mapping: Annotated[Path, typer.Argument(metavar="FILE", help="A mapping file.")],
    logs: Logs = DEFAULT_LOGS,
) -> None:
    """Lay a mapping over a run's own, to mend a sign, unit, source or clock."""
    from simlog.logger.store.logs import open_run

    opened = open_run(run, logs)
    opened.update(mapping=mapping)
    describe(opened)


def mark(
    run: RunId,
    start: Annotated[
        float | None, typer.Option("--from", metavar="S", help="Seconds into the episode.")
    ] = None,
    end: Annotated[float | None, typer.Option("--to", metavar="S")] = None,
    episode: Annotated[int, typer.Option(metavar="N")] = 0,
    reason: Annotated[str, typer.Option(metavar="TEXT")] = "",
    remove: Annotated[int | None, typer.Option(metavar="N", help="Take back this mark.")] = None,
    logs: Logs = DEFAULT_LOGS,
) -> None:
    """Keep a stretch of bad driving out of datasets, take a mark back, or list the marks."""
    from simlog.logger.store.logs import open_run

    opened = open_run(run, logs)
    if remove is not None:
        opened.unmark(remove)
    if start is not None or end is not None:
        opened.mark(start or 0, float("inf") if end is None else end, episode, reason)
    spans = opened.episodes()
    for number, each in enumerate(opened.manifest.marks, 1):
        first = spans.get(each.episode, (0, 0))[0]
        seconds = f"{(each.start_ns - first) / 1e9:.2f} to {(each.end_ns - first) / 1e9:.2f} s"
        say(f"mark {number}: episode {each.episode}, {seconds}  {each.reason}".rstrip())
    if not opened.manifest.marks:
        say(f"Run {opened.id} has no marks.")


def export(
    run: RunId,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ends in .parquet, .csv or .mcap.")],
    stream: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write this stream as recorded.")
    ] = None,
    rate: Annotated[float | None, typer.Option(metavar="HZ", help="Resample to this rate.")] = None,
    channels: Annotated[str | None, typer.Option(metavar="A,B", help="Only these.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace any file at --out.")] = False,
    logs: Logs = DEFAULT_LOGS,
) -> None:
    """Write a run's standard channels, or one stream, to a file."""
    from simlog.logger.files.exporting import export_run
    from simlog.logger.store.logs import open_run

    rows = export_run(open_run(run, logs), out, stream, rate, channels, force)
    say(f"Wrote {rows:,} rows to {out}")
