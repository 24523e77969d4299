"""`driver` and the paper's ResNet-18, trained for the same CPU time on the same dataset.

python benchmarks/equal_training_time.py DATASET OUT [EPOCHS]

`driver` trains with its default settings, or for EPOCHS. A short trial then finds how many frames
the ResNet gets through in that time. It trains on so many, with its own default settings, and its
learning rate decays to zero over them. Both use one thread, and the time is that of the steps: it
leaves out building the frames' cache. The models go into OUT, and are scored on the test split.
"""

import math
import sys
import time
from pathlib import Path

import torch

import simlog

TRIAL_FRAMES = 1024


def timed_training(dataset, model, out, **settings):
    """The trained model, and the CPU seconds of its steps."""
    ends = []

    def progress(text, done, total):
        if ", epoch " in text:
            ends.append(time.process_time())

    options = {"settings": settings, "device": "cpu", "force": True, "progress": progress}
    trained = simlog.train(dataset, model, out=out, **options)
    # The first step also compiles, so it counts as an average one.
    return trained, (ends[-1] - ends[0]) * len(ends) / (len(ends) - 1)


def print_row(trained, cpu_s, dataset):
    details, metrics = (
        trained.manifest.details,
        simlog.evaluate(trained, dataset, plots=False).metrics,
    )
    details, steering = trained.manifest.details, metrics["steering"]
    print(
        f"| `{trained.manifest.model}` | {cpu_s:.0f} s | {details['epochs'] * details['frames']:,} "
        f"| {metrics['pedals']['accuracy']:.3f} | {steering['accuracy']:.3f} "
        f"| {steering['within_one']:.3f} | {steering['mae_deg']:.1f} |",
        flush=True,
    )


def main(folder, out, driver_epochs=None):
    torch.set_num_threads(1)
    dataset, out = simlog.open_dataset(folder), Path(out)
    print("| Model | CPU time | Frames shown | Pedals | Steering | Within one | Mean error, deg |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    driver, budget_s = timed_training(dataset, "driver", out / "driver", epochs=driver_epochs)
    print_row(driver, budget_s, dataset)

    resnet = dataset, "paper-resnet", out / "paper-resnet"
    trial, trial_s = timed_training(*resnet, epochs=1, frames=TRIAL_FRAMES)
    shown = trial.manifest.details["frames"] * budget_s / trial_s
    epochs = math.ceil(shown / driver.manifest.details["frames"])
    print_row(*timed_training(*resnet, epochs=epochs, frames=round(shown / epochs)), dataset)


if __name__ == "__main__":
    main(*sys.argv[1:])
