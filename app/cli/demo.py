"""The demo command."""

from pathlib import Path
from typing import Annotated

import typer

from simlog.cli.common import quoted, say, stage_progress
from simlog.cli.datasets import describe_dataset


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("simlog-demo"),
) -> None:
    """Drive the curriculum paper's 470 runs in the built-in simulator, and build their dataset."""
    from simlog.scenarios.demo import run_demo

    with stage_progress() as progress:
        made = run_demo(folder, progress)
    counts = made.sweep.counts()
    earlier = counts["planned"] - made.sweep.driven
    say(
        f"Drove {made.sweep.driven} runs into {made.logs}"
        + f" ({earlier} were there)" * bool(earlier)
    )
    describe_dataset(made.dataset)
    say(f"card: {made.dataset.folder / 'README.md'}\npicture: {made.picture}")
    say('\nNext, train a roll and sideslip estimator (after pip install ".[train]"):')
    say(f"  simlog train {quoted(made.dataset.folder)} --out {quoted(folder / 'model')}")
