"""`simlog study ignition`."""

from typing import Annotated

import typer

from simlog.cli.common import say, stage_progress
from simlog.cli.training import DeviceName, Quick, StudyFolder


def ignition(
    out: StudyFolder,
    quick: Quick = False,
    epochs: Annotated[
        int | None, typer.Option(metavar="N", help="Of the paper's models. The default is 5.")
    ] = None,
    device: DeviceName = "auto",
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Processes. The default is one for each core.")
    ] = None,
) -> None:
    """Train the Ignition paper's models and driver, score them, and let them drive."""
    from simlog.trainers.driving.study import study_ignition

    with stage_progress() as progress:
        report = study_ignition(
            out, quick=quick, epochs=epochs, device=device, workers=workers, progress=progress
        )
    say(f"Wrote {report}")
