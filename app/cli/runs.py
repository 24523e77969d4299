"""Commands on stored runs: ls, show, rename, tag, map, mark and replay."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simlog.cli.describing import describe_run
from simlog.cli.options import (
    DEFAULT_LOGS,
    Json,
    Logs,
    RunId,
    RunIds,
    TagsFromName,
    TagsFromTable,
    Where,
    names_one,
)
from simlog.cli.output import counted, notify, print_json, print_json_list, say, show, table, warn

if TYPE_CHECKING:
    from simlog.logger.bridges.ros2.replay import Replay
    from simlog.logger.runs.run import Run


def _tags(tags: Mapping[str, object]) -> str:
    from simlog.logger.runs.rows import tag_line

    return tag_line(tags)


def _print_summaries(runs: "list[Run]", one: bool) -> None:
    print_json(runs[0].summary() if one else [run.summary() for run in runs])


def ls(
    runs: RunIds = None, where: Where = None, logs: Logs = DEFAULT_LOGS, as_json: Json = False
) -> None:
    """List the runs, and seal any whose recorder died."""
    from simlog.logger.runs.listing import overview
    from simlog.schemas.tags import parse_conditions

    listing = overview(runs or (), logs, parse_conditions(where), notify)
    if as_json:
        print_json_list(listing.summaries())
    elif listing.is_empty:
        say(f"No runs in {logs}. Add some with `simlog import` or `simlog record`.")
    else:
        say("\n".join(listing.lines()))
    for failure in listing.table.damaged.values():
        warn(failure)


def show_run(run: RunId, logs: Logs = DEFAULT_LOGS, as_json: Json = False) -> None:
    """Show a run's streams, channels, clock and timing."""
    from simlog.logger.runs.catalog import open_run

    opened = open_run(run, logs)
    timing = opened.timing()
    if as_json:
        print_json(opened.summary() | {"timing": timing})
        return
    source, tags = opened.manifest.source, _tags(opened.tags)
    say(f"run {opened.name}: {opened.status}, from {source}  {tags}".strip())
    file = opened.manifest.details.get("name")
    say(f"id: {opened.id}" + (f"  file: {file!r}" if isinstance(file, str) else ""))
    describe_run(opened)
    counts = ("episodes", "gaps", "untimed", "reordered", "repeated")
    timings = table("mapped stream", "Hz>", "seconds>", *(f"{name}>" for name in counts))
    for name, stream in timing.items():
        numbers = (f"{getattr(stream, count):,}" for count in counts)
        timings.add_row(name, f"{stream.rate_hz:.4g}", f"{stream.duration_s:.1f}", *numbers)
    if timing:
        show(timings)


def rename(
    run: RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its new name.")],
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Give a run another name. Its id stays."""
    from simlog.logger.runs.catalog import RunFinder, open_run

    opened = open_run(run, logs)
    old = opened.name
    opened.rename(name)
    if RunFinder(opened.folder.parent).handle(opened.id) != opened.name:
        warn(f'"{opened.name}" also means another run, so commands will ask for an id.')
    if as_json:
        print_json(opened.summary())
    else:
        say(f"Renamed {old} to {opened.name}")


def tag(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]... [K=V]...", help="Runs, and then tags to add or change."),
    ] = None,
    remove: Annotated[
        list[str] | None, typer.Option("--remove", metavar="K", help="A tag to remove.")
    ] = None,
    tags_from_name: TagsFromName = None,
    tags_from_table: TagsFromTable = None,
    where: Where = None,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Add, change, remove or list the tags of runs. If one run refuses, none is changed."""
    from simlog.logger.runs.selecting import open_runs
    from simlog.schemas.tags import parse_conditions, parse_tags

    runs, tags = _runs_and_tags(words or [], logs)
    conditions = parse_conditions(where)
    if tags or remove or tags_from_name is not None or tags_from_table is not None:
        from simlog.logger.importers.tagging.sources import tag_runs

        opened = tag_runs(
            runs,
            parse_tags(tags),
            remove or (),
            where=conditions,
            logs=logs,
            tags_from_name=tags_from_name,
            tags_from_table=tags_from_table,
            notify=notify,
        )
    else:
        opened = open_runs(runs, logs, conditions, notify)
    if as_json:
        _print_summaries(opened, bool(opened) and names_one(runs, where))
    else:
        say("\n".join(f"{run.name}  {_tags(run.tags)}" for run in opened))


def _runs_and_tags(words: list[str], logs: Path) -> tuple[list[str], list[str]]:
    """Tags start at the first word with `=`, unless that is the first word and names a run."""
    from simlog.logger.runs.catalog import locate_run
    from simlog.schemas.errors import SimlogError

    first = 0
    if words and "=" in words[0]:
        with suppress(SimlogError):
            locate_run(words[0], logs)
            first = 1
    end = next((at for at in range(first, len(words)) if "=" in words[at]), len(words))
    return words[:end], words[end:]


def map_run(
    words: Annotated[
        list[str], typer.Argument(metavar="[RUN]... FILE", help="Runs, and then a mapping file.")
    ],
    unsure: Annotated[
        bool, typer.Option("--all", help="Also take the lines that a draft marks Unsure.")
    ] = False,
    where: Where = None,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Confirm a draft mapping, or override that of runs: a sign, unit, source or clock."""
    from simlog.logger.importers.drafts.draft import read_draft
    from simlog.logger.runs.updating import remap_runs
    from simlog.schemas.tags import parse_conditions

    *runs, file = words
    mapping = read_draft(file) if unsure else Path(file)
    opened = remap_runs(runs, mapping, where=parse_conditions(where), logs=logs, notify=notify)
    if as_json:
        _print_summaries(opened, names_one(runs, where))
    elif len(opened) == 1:
        describe_run(opened[0])
    else:
        for run in opened:
            say(f"Mapped run {run.name}")
            describe_run(run, notes=False, tables=False)


def mark(
    run: RunId,
    start: Annotated[
        float | None, typer.Option("--from", metavar="S", help="Seconds into the episode.")
    ] = None,
    end: Annotated[float | None, typer.Option("--to", metavar="S", help="Likewise.")] = None,
    episode: Annotated[int, typer.Option(metavar="N", help="Counted from 0.")] = 0,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Kept with the mark.")] = "",
    remove: Annotated[int | None, typer.Option(metavar="N", help="Remove this mark.")] = None,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Keep a stretch of bad driving out of datasets, remove a mark, or list the marks."""
    from simlog.logger.runs.catalog import open_run
    from simlog.schemas.errors import UsageError

    if reason and start is None and end is None:
        raise UsageError("a mark needs a stretch.", "Add --from and --to. --from 0 marks it all.")
    opened = open_run(run, logs)
    if remove is not None:
        opened.unmark(remove)
    if start is not None or end is not None:
        opened.mark(start or 0, float("inf") if end is None else end, episode, reason)
    if as_json:
        print_json(opened.manifest.marks)
        return
    spans = opened.episodes()
    for number, stretch in enumerate(opened.manifest.marks, 1):
        first = spans.get(stretch.episode, (0, 0))[0]
        seconds = (
            f"{(stretch.start_ns - first) / 1e9:.2f} to {(stretch.end_ns - first) / 1e9:.2f} s"
        )
        say(f"mark {number}: episode {stretch.episode}, {seconds}  {stretch.reason}".rstrip())
    if not opened.manifest.marks:
        say(f"Run {opened.name} has no marks.")


def replay(
    run: RunId,
    speed: Annotated[float, typer.Option(metavar="X", help="Times the run's own clock.")] = 1.0,
    wait: Annotated[
        float, typer.Option(metavar="S", help="How long to wait for a subscriber.")
    ] = 3.0,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Publish a run on ROS 2, with /clock."""
    from simlog.logger.bridges.ros2 import replay as library

    done = library.replay(run, speed=speed, wait_s=wait, logs=logs, announce=_announce)
    if as_json:
        print_json(done)
    else:
        ending = "" if done.finished else ", and stopped before the end"
        say(f"Published {counted(done.messages, 'message')} at {done.speed:.3g}x{ending}.")


def _announce(replay: "Replay") -> None:
    say(f"Replaying run {replay.run_id}: {replay.seconds:,.1f} s. Ctrl+C stops it.")
    topics = table("topic", "type")
    for row in replay.topics.items():
        topics.add_row(*row)
    show(topics)
    for note in replay.notes:
        warn(note)
