"""The Ignition study's report. Every figure and verdict in it comes from the results."""

import shutil
from pathlib import Path
from typing import Any

from simlog.trainers.studies.folder import table, write_text

Results = dict[str, Any]

ORDER = ("paper-cnn", "paper-cnn-speed", "paper-resnet", "driver")
PAPER = {"pedals": 0.86, "steering": 0.58}
TARGET = {"pedals": 0.93, "steering": 0.79}
_PAPER_OVERFIT = {
    (25, "unit"): "could not fit",
    (100, "100"): "fitted perfectly",
    (1000, "100"): "loss 0.05",
}


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _targets(results: Results) -> str:
    ours, resnet = (results["models"][name]["metrics"] for name in ("driver", "paper-resnet"))
    rows = []
    for part, target in TARGET.items():
        mine, theirs = ours[part]["accuracy"], resnet[part]["accuracy"]
        rows += [
            (f"Accuracy of {part}", target, f"{mine:.3f}", _verdict(mine >= target)),
            (
                "... ahead of our ResNet-18",
                f"over {theirs:.3f}",
                f"{mine:.3f}",
                _verdict(mine > theirs),
            ),
        ]
    sent, target = ours.get("pedals_with_caution", ours["pedals"])["accuracy"], TARGET["pedals"]
    rows.insert(
        2, ("... of the pedals that it sends", target, f"{sent:.3f}", _verdict(sent >= target))
    )
    for drive in (each for each in results["drives"] if each["model"] == "driver"):
        laps, ratio = drive["laps"], drive["lap_time_ratio"]
        met = laps == drive["asked"] and not drive["interventions"] and ratio <= 1.1
        wanted = f"{drive['asked']} laps, no intervention, at most 1.1 x the oracle's time"
        got = f"{laps} laps, {drive['interventions']} interventions, {_ratio(ratio)}"
        rows.append((f"Track {drive['track']}", wanted, got, _verdict(met)))
    return table(["`driver`", "Target", "Measured", ""], rows, left=4)


def _ratio(ratio: float | None) -> str:
    return "no lap" if ratio is None else f"{ratio:.3f} x"


def _offline(results: Results) -> str:
    def row(name: str, pedals: Results, steering: Results, calm: Results | None) -> list[str]:
        return [
            name,
            f"{pedals['accuracy']:.3f}",
            f"{steering['accuracy']:.3f}",
            f"{steering['within_one']:.3f}",
            f"{steering['mae_deg']:.1f}",
            f"{pedals['both_pressed']:.1%}",
            f"{calm['pedal_accuracy']:.3f} / {calm['steering_accuracy']:.3f}" if calm else "",
        ]

    guess = results["models"]["driver"]["metrics"]
    rows = [
        row(
            "Always straight, always throttle",
            guess["always_throttle"],
            guess["always_straight"],
            None,
        )
    ]
    for name in ORDER:
        metrics, conditions = (results["models"][name][key] for key in ("metrics", "conditions"))
        calm = [v for k, v in conditions.get("disturbance", {}).items() if float(k) == 0]
        rows.append(
            row(f"`{name}`", metrics["pedals"], metrics["steering"], next(iter(calm), None))
        )
    rows.append(["The paper's ResNet-18, in its game", *map(str, PAPER.values()), "", "", "", ""])
    header = ["Model", "Pedals", "Steering", "Within one bucket", "Mean error, deg"]
    return table([*header, "Both pedals", "Undisturbed laps: pedals / steering"], rows)


def _closed_loop(results: Results) -> str:
    rows = [
        (
            f"`{drive['model']}`",
            drive["track"],
            f"{drive['laps']} of {drive['asked']}",
            drive["interventions"],
            ", ".join(sorted({event["cause"] for event in drive["events"]})),
            f"{drive['seconds']:.0f}",
            _ratio(drive["lap_time_ratio"]),
        )
        for drive in sorted(results["drives"], key=lambda each: ORDER.index(each["model"]))
    ]
    header = ["Model", "Track", "Laps", "Interventions", "Causes", "Driven, s", "Oracle's time"]
    return table(header, rows)


def _overfitting(results: Results) -> str:
    rows = [
        (
            f"{each['frames']:,}",
            "0..1" if each["targets"] == "unit" else "±100",
            f"{each['loss']:.3g}",
            f"{each['loss'] ** 0.5 / (1 if each['targets'] == 'unit' else 200):.2%}",
            f"{each['steering']['mae_deg']:.2f}",
            _PAPER_OVERFIT.get((each["frames"], each["targets"]), ""),
        )
        for each in results["overfit"]
    ]
    header = ["Frames", "Targets", "Loss", "RMS error, of the range", "Steering error, deg"]
    return table([*header, "The paper"], rows)


def _training(results: Results) -> str:
    rows = []
    for name in ORDER:
        model = results["models"][name]
        counts = (f"{model[key]:,}" for key in ("parameters", "frames", "epochs"))
        rows.append((f"`{name}`", *counts, f"{model['seconds']:.0f}", model["device"]))
    return table(["Model", "Parameters", "Frames", "Epochs", "Seconds", "Device"], rows)


def _plot_curves(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 3), layout="constrained")
    for axes, part in zip(figure.subplots(1, 2), ("pedal", "steering"), strict=True):
        for name in ORDER:
            model = results["models"][name]
            shown = [point["epoch"] * model["frames"] / 1e6 for point in model["curve"]]
            scores = [each["metrics"].get(f"validation_{part}_accuracy") for each in model["curve"]]
            axes.plot(shown, scores, ".-", label=name)
        axes.set(xlabel="frames shown, millions", ylabel=f"{part} accuracy on validation")
    axes.legend()
    figure.savefig(path, dpi=90)


def write_report(results: Results, models: Path, folder: Path) -> Path:
    pictures = folder / "img"
    pictures.mkdir(exist_ok=True)
    _plot_curves(results, pictures / "ignition-curves.png")
    for name in ORDER:
        for plot in ("saliency", "confusion"):
            shutil.copyfile(
                models / name / "test" / f"{plot}.png", pictures / f"ignition-{name}-{plot}.png"
            )
    plan, driver = results["plan"], results["models"]["driver"]
    splits = "; ".join(
        f"{name} {each['rows']:,} frames from {each['runs']} tracks"
        for name, each in results["splits"].items()
    )
    full = plan["name"] == "full"
    size = "" if full else "**A reduced study: it shows only that all runs.**\n\n"
    targets = _targets(results) if full else "Its trainings and drives are too short to judge by."
    text = f"""# The Ignition study

{size}The three models of Mahdavian and Diehl Martinez, "Ignition: An End-to-End Supervised Model
for Training Simulated Self-Driving Vehicles", beside simlog's `driver`. The frames come from
simlog's own renderer and the labels from its own oracle, so **this is no like-for-like comparison
with the paper's game**.

## Targets

The accuracy targets are half of the paper's errors. Epochs trained: `driver` {driver["epochs"]},
the ResNet-18 {results["models"]["paper-resnet"]["epochs"]}.

{targets}

## Held-out laps

{driver["rows"]:,} frames from {driver["runs"]} laps, each on a track that no model trained on.
Pedals are scored in 3 classes, and steering in 36 buckets of 10 degrees. Disturbed laps hold
swerves and late braking, with the oracle's way out as the label.

{_offline(results)}

These are the pedals that a model predicts. In the closed loop `driver` brakes a little earlier
than it predicts the oracle would, so the pedals that it sends score lower.

![Confusion of driver's steering and pedals](img/ignition-driver-confusion.png)

## Closed loop

From a standing start among other cars, with {results["delay_ms"]} ms from frame to control.
After an intervention the car is put back at rest, and the time lost counts.

{_closed_loop(results)}

## Overfitting

`paper-cnn` after {plan["overfit_steps"]:,} Adam steps on a few frames, with no augmentation,
scored on the same frames. The loss is the mean squared error in the targets' own scale, so only
the errors compare between scales.

{_overfitting(results)}

## Saliency

`driver`:

![What sways driver](img/ignition-driver-saliency.png)

`paper-resnet`:

![What sways the ResNet](img/ignition-paper-resnet-saliency.png)

## Training and its scale

Data: {splits}.

The paper had 285,000 frames. It trained its two CNNs for 5 epochs of about 100,000 frames at
1280x720, where ours see 200x66, and does not say how long it trained its ResNet-18. Each model
was trained once, with seed 0. The trainings ran side by side on {results["machine"]}, so their
seconds are no benchmark.

{_training(results)}

![Accuracy on validation during training](img/ignition-curves.png)
"""
    write_text(path := folder / "report.md", text)
    return path
