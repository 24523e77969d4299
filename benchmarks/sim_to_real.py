"""`simlog sim-to-real` on a real car and in other people's simulators.

python benchmarks/sim_to_real.py --out DIR [--samples DIR] [--seeds 0,1,2] [--cars ferrari,...]

Each log's first 70% is given with no sideslip, and the last 30% is scored. The Ferrari's model then
learns from the sideslip of the first 55 s, as in the command's last step. `--moved DATASET` also
scores the plain `estimator` and `paper-mlp` of a simulated dataset there. Run it again with the
same folder to resume. docs/studies.md says where the logs are from.
"""

import argparse
import json
import sys
import time
from functools import partial
from pathlib import Path

import simlog

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support import other_cars  # noqa: E402

FITTED, LABELLED_S = 0.7, 55
FIVE = ["ax", "ay", "yaw_rate", "steering_wheel_angle", "vx"]
STEERING_RATIO = 16  # That of the compact car, for a log that has the road wheels' angle.


def commonroad(vehicle, _samples, _logs):
    max_ay = 4.5 if vehicle == 3 else 7.0  # The van lifts a wheel, which its model cannot.
    return other_cars.commonroad_drive(vehicle, seed=vehicle, max_ay=max_ay)


def facts(wheelbase, mass, front_weight):
    return {"wheelbase": wheelbase, "mass": mass, "front_weight": front_weight}


# How to read it, its three numbers, and whether its accelerations include gravity. The masses and
# weights of the last two are from their tyres' loads. CarMaker's wheelbase is not logged: a guess.
CARS = {
    "ferrari": (other_cars.ferrari, facts(2.4, 982, 0.446), True),
    "commonroad-2": (partial(commonroad, 2), other_cars.commonroad_facts(2), True),
    "commonroad-3": (partial(commonroad, 3), other_cars.commonroad_facts(3), True),
    "carmaker": (other_cars.carmaker, facts(2.5, 1598, 0.498), False),
    "assetto": (other_cars.assetto, facts(2.31, 1048, 0.522), False),
}


def prepare(name, samples, folder):
    """A logs folder for each use of the log."""
    if (folder / "ready").exists():
        return
    read, _, gravity = CARS[name]
    log = read(samples, folder / "imported")
    other_cars.store_part(folder / "unlabelled", log, 0, FITTED, 0, gravity)
    other_cars.store_part(folder / "labelled", log, 0, FITTED, LABELLED_S, gravity)
    other_cars.store_part(folder / "scored", log, FITTED, 1, gravity=gravity)
    # A plain model takes the channels of its training, as if an accelerometer had measured them.
    if "road_wheel_angle" in log:
        log["steering_wheel_angle"] = STEERING_RATIO * log["road_wheel_angle"]
    log.setdefault("vx", log.get("speed"))
    renamed = {key: log[key] for key in ("t", *FIVE, "sideslip")}
    other_cars.store_part(folder / "renamed", renamed, FITTED, 1)
    (folder / "ready").touch()


def dataset_for(model, logs, **recipe):
    inputs = model.manifest.inputs
    recipe |= {"rate": inputs.rate_hz, "channels": [*inputs.channels, "sideslip"]}
    return simlog.build_dataset(recipe, out=logs.with_name(f"{logs.name}-dataset"), logs=logs)


def score(model, logs):
    result = simlog.evaluate(model, dataset_for(model, logs, split={"test": 1}), plots=False)
    return result.metrics["sideslip"] | {
        "zero_deg": result.baselines["sideslip"]["zero"]["rmse_deg"]
    }


def transferred(name, folder, seed):
    logs, out, began = folder / "unlabelled", folder / f"unlabelled-{seed}", time.process_time()
    model = simlog.sim_to_real(logs=logs, out=out, seed=seed, workers=0, **CARS[name][1]).model
    return {"cpu_s": time.process_time() - began} | score(model, folder / "scored")


def with_labels(folder, seed):
    """From the model of `transferred`. A second simulation would differ by more than labels add."""
    parent = simlog.open_model(folder / f"unlabelled-{seed}/model")
    dataset = dataset_for(parent, folder / "labelled", missing="keep", split={"train": 1})
    model = simlog.train(dataset, start_from=parent, out=folder / f"labelled-{seed}", seed=seed)
    return score(model, folder / "scored")


def moved(dataset, kind, folder, seed):
    model = simlog.train(
        dataset, kind, out=folder.parent / f"{kind}-{seed}", inputs=FIVE, seed=seed
    )
    return score(model, folder / "renamed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--samples", type=Path, default=ROOT.parent / "shared/samples")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--cars", default=",".join(CARS))
    parser.add_argument("--moved", type=Path)
    options = parser.parse_args()

    figures = "RMS error, deg | Of always zero | Coverage | Half width over error | Unfamiliar"
    print(f"| Log | Model | {figures} |\n|---|---|--:|--:|--:|--:|--:|")
    for name in options.cars.split(","):
        try:
            prepare(name, options.samples, folder := options.out / name)
        except FileNotFoundError as error:
            parser.error(f"{error.filename} is missing. docs/studies.md says where it is from.")
        jobs = {"no labels": partial(transferred, name, folder)}
        if name == "ferrari":
            jobs[f"{LABELLED_S} s of labels"] = partial(with_labels, folder)
        for kind in ("estimator", "paper-mlp") if options.moved else ():
            jobs[f"moved {kind}"] = partial(moved, options.moved, kind, folder)
        for title, job in jobs.items():
            results = []
            for seed in map(int, options.seeds.split(",")):
                if not (path := folder / f"{title} {seed}.json").exists():
                    path.write_text(json.dumps(job(seed=seed)))
                results.append(json.loads(path.read_text()))
            columns = [
                [f"{r['rmse_deg']:.3f}" for r in results],
                [f"{r['rmse_deg'] / r['zero_deg']:.2f}" for r in results],
                [f"{r['coverage']:.0%}" for r in results if "coverage" in r],
                [f"{r['band'] / r['rmse']:.1f}" for r in results if "band" in r],
                [f"{r['unfamiliar']:.0%}" for r in results if "unfamiliar" in r],
            ]
            print(f"| {name} | {title} |", " | ".join(map(", ".join, columns)), "|", flush=True)
    print("Targets: 0.30 and 0.22 degrees for the Ferrari, and 0.17 of always zero for the others.")
    print("A band should cover 90%, with a half width of at most 3 times the error.")


if __name__ == "__main__":
    main()
