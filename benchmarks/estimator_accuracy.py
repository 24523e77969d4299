"""`simlog study estimators`, together with other simulators and a real car.

python benchmarks/estimator_accuracy.py --out DIR [--ferrari CSV] [--carmaker CSV] [--seeds N]

The Ferrari log is the Stanford Revs 250 LM at 100 Hz, with the columns t, axCG, ayCG, yawRate,
delta, vx and beta_true. Run it again with the same folder to resume.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import simlog

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import stability


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--ferrari", type=Path)
    parser.add_argument("--carmaker", type=Path)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()

    builders = {"commonroad": stability.commonroad}
    for name in ("carmaker", "ferrari"):
        if path := getattr(options, name):
            builders[name] = partial(getattr(stability, name), path)
    others = options.out.with_name(f"{options.out.name}-others")
    for name, build in builders.items():
        if not (others / name).exists():
            build(others)
    datasets = [others / name for name in builders]
    report = simlog.study_estimators(
        options.out, datasets=datasets, seeds=options.seeds, workers=options.workers, force=True
    )
    print(report.path.read_text(encoding="utf-8").partition("\n## ")[0])
    print("Targets: ratios of 0.33 on test and 0.5 on validation for the noisy compact car, 1 for")
    print(f"roll, and 0.25 degrees for the Ferrari. The whole report is {report.path}")


if __name__ == "__main__":
    main()
