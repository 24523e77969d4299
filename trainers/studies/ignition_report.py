"""The Ignition study's report. Every figure and verdict in it comes from the results."""

import shutil
from pathlib import Path
from typing import Any

from simlog.trainers.studies.markdown import table

Results = dict[str, Any]

ORDER = ("paper-cnn", "paper-cnn-speed", "paper-resnet", "driver")
PAPER = {"pedals": 0.86, "steering": 0.58}
TARGET = {"pedals": 0.93, "steering": 0.79}
_MAX_RATIO = 1.1  # The target for `driver`'s lap time over the oracle's.
_TARGET_RANGES = {"unit": 1, "100": 200}
_PAPER_OVERFIT = {
    (25, "unit"): "could not fit",
    (100, "100"): "fitted perfectly",
    (1000, "100"): "loss 0.05",
}


def _verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def _targets(results: Results) -> str:
    driver, resnet = (results["models"][name]["metrics"] for name in ("driver", "paper-resnet"))
    rows: list[tuple[object, ...]] = []
    for part, target in TARGET.items():
        accuracy, baseline = driver[part]["accuracy"], resnet[part]["accuracy"]
        score = f"{accuracy:.3f}"
        rows.append((f"Accuracy of {part}", target, score, _verdict(accuracy >= target)))
        ahead = _verdict(accuracy > baseline)
        rows.append(("... ahead of our ResNet-18", f"over {baseline:.3f}", score, ahead))
        if part == "pedals":
            sent = driver.get("pedals_with_caution", driver["pedals"])["accuracy"]
            verdict = _verdict(sent >= target)
            rows.append(("... of the pedals that it sends", target, f"{sent:.3f}", verdict))
    for drive in (drive for drive in results["drives"] if drive["model"] == "driver"):
        laps, ratio = drive["laps"], drive["lap_time_ratio"]
        met = laps == drive["asked"] and not drive["interventions"] and ratio <= _MAX_RATIO
        goal = f"{drive['asked']} laps, no intervention, at most {_MAX_RATIO} x the oracle's time"
        measured = f"{laps} laps, {drive['interventions']} interventions, {_ratio(ratio)}"
        rows.append((f"Track {drive['track']}", goal, measured, _verdict(met)))
    return table(["`driver`", "Target", "Measured", ""], rows, left=4)


def _ratio(ratio: float | None) -> str:
    return "no lap" if ratio is None else f"{ratio:.3f} x"


def _offline(results: Results) -> str:
    def row(name: str, pedals: Results, steering: Results) -> list[str]:
        shares = pedals["accuracy"], steering["accuracy"], steering["within_one"]
        errors = f"{steering['mae_deg']:.1f}", f"{pedals['both_pressed']:.1%}"
        return [name, *(f"{share:.3f}" for share in shares), *errors]

    metrics = results["models"]["driver"]["metrics"]
    baseline = metrics["always_throttle"], metrics["always_straight"]
    rows = [[*row("Always straight, always throttle", *baseline), ""]]
    for name in ORDER:
        metrics, conditions = (results["models"][name][key] for key in ("metrics", "conditions"))
        undisturbed = ""
        for level, scores in conditions.get("disturbance", {}).items():
            if float(level) == 0:
                undisturbed = f"{scores['pedal_accuracy']:.3f} / {scores['steering_accuracy']:.3f}"
        rows.append([*row(f"`{name}`", metrics["pedals"], metrics["steering"]), undisturbed])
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
        for drive in sorted(results["drives"], key=lambda drive: ORDER.index(drive["model"]))
    ]
    header = ["Model", "Track", "Laps", "Interventions", "Causes", "Driven, s", "Oracle's time"]
    return table(header, rows)


def _overfitting(results: Results) -> str:
    rows = [
        (
            f"{trial['frames']:,}",
            "0..1" if trial["targets"] == "unit" else "±100",
            f"{trial['loss']:.3g}",
            f"{trial['loss'] ** 0.5 / _TARGET_RANGES[trial['targets']]:.2%}",
            f"{trial['steering']['mae_deg']:.2f}",
            _PAPER_OVERFIT.get((trial["frames"], trial["targets"]), ""),
        )
        for trial in results["overfit"]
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
            scores = [p["metrics"].get(f"validation_{part}_accuracy") for p in model["curve"]]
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
            source = models / name / "test" / f"{plot}.png"
            shutil.copyfile(source, pictures / f"ignition-{name}-{plot}.png")
    plan, driver = results["plan"], results["models"]["driver"]
    splits = "; ".join(
        f"{name} {split['rows']:,} frames from {split['runs']} tracks"
        for name, split in results["splits"].items()
    )
    full = plan["name"] == "full"
    size = "" if full else "**A reduced study: it shows only that every step runs.**\n\n"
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
swerves and late braking, with the oracle's recovery as the label.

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

![Saliency of driver](img/ignition-driver-saliency.png)

`paper-resnet`:

![Saliency of the ResNet](img/ignition-paper-resnet-saliency.png)

## Training and its scale

Data: {splits}.

The paper had 285,000 frames. It trained its two CNNs for 5 epochs of about 100,000 frames at
1280x720, where ours see 200x66, and does not say how long it trained its ResNet-18. Each model
was trained once, with seed 0. The trainings ran side by side on {results["machine"]}, so their
seconds are no benchmark.

{_training(results)}

![Accuracy on validation during training](img/ignition-curves.png)
"""
    path = folder / "report.md"
    path.write_text(text, encoding="utf-8")
    return path
