"""The build-dataset command."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simlog.cli.common import DEFAULT_LOGS, Json, Logs, print_json, say, stage_progress

if TYPE_CHECKING:
    from simlog.logger.dataset.loading import Dataset


def describe_dataset(dataset: "Dataset") -> None:
    manifest = dataset.manifest
    say(f"Built {dataset.folder}: {manifest.rate_hz:g} Hz, split by {manifest.split_by}")
    for name, info in manifest.splits.items():
        say(f"  {name:<10} {info.rows:>11,} rows from {info.runs:,} run{'s' * (info.runs != 1)}")
    say(f"channels: {' '.join(manifest.channels)}")
    for channel, reason in manifest.skipped_channels.items():
        say(f"without {channel}: {reason}")
    reasons = Counter(entry.reason for entry in manifest.left_out)
    examples = {entry.reason: entry.id for entry in manifest.left_out}
    for reason, count in reasons.most_common(8):
        more = f" and {count - 1} more" if count > 1 else ""
        say(f"left out {examples[reason]}{more}: {reason}")
    if len(reasons) > 8:
        say(f"dataset.json gives the reasons for all {len(manifest.left_out)} that were left out.")
    for note in manifest.notes:
        say(f"note: {note}")


def build(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The dataset's folder.")],
    recipe: Annotated[
        str | None, typer.Argument(metavar="[RECIPE]", help="A TOML file, or a preset's name.")
    ] = None,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="Rows a second. The default is 20.")
    ] = None,
    channels: Annotated[
        str | None, typer.Option(metavar="A,B", help="The default is those that every run has.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Resample on this Dask scheduler.")
    ] = None,
    logs: Logs = DEFAULT_LOGS,
    as_json: Json = False,
) -> None:
    """Align runs at one rate, and split them into train, validation and test."""
    from simlog.logger.dataset.build import build_dataset

    with stage_progress() as progress:
        dataset = build_dataset(
            recipe,
            out=out,
            logs=logs,
            rate=rate,
            channels=channels,
            cluster=cluster,
            progress=progress,
        )
    if as_json:
        print_json(dataset.manifest.model_dump(mode="json"))
    else:
        describe_dataset(dataset)
