"""`simlog replay`"""

from typing import TYPE_CHECKING, Annotated

import typer

from simlog.cli.common import DEFAULT_LOGS, Logs, RunId, say, show, table, warn

if TYPE_CHECKING:
    from simlog.logger.bridges.replay import Replay


def replay(
    run: RunId,
    speed: Annotated[
        float, typer.Option("--speed", metavar="X", help="Times the run's own clock.")
    ] = 1.0,
    wait: Annotated[
        float, typer.Option("--wait", metavar="S", help="How long to wait for a subscriber.")
    ] = 3.0,
    logs: Logs = DEFAULT_LOGS,
) -> None:
    """Publish a run on ROS 2, with /clock."""
    from simlog.logger.bridges import replay as library

    done = library.replay(run, speed=speed, wait_s=wait, logs=logs, announce=_announce)
    ending = "" if done.finished else ", and stopped before the end"
    say(f"Published {done.messages:,} messages at {done.speed:.3g}x{ending}.")


def _announce(replay: "Replay") -> None:
    say(f"Replaying run {replay.run_id}: {replay.seconds:,.1f} s. Ctrl+C stops it.")
    topics = table("topic", "type")
    for row in replay.topics.items():
        topics.add_row(*row)
    show(topics)
    for note in replay.notes:
        warn(note)
