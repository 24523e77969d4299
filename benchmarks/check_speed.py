"""Checking the 470 demo runs, against reading their tables with plain pyarrow.

    python benchmarks/run.py check_speed [LOGS]

Without LOGS, the runs are driven first. The cached findings are deleted before each round.
"""

import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet as pq
from measuring import figure, seconds

import simlog
from simlog.logger.check.cache import cache_path, is_cached

TARGET = 3.0
ROUNDS = 3


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def compare(logs):
    runs = simlog.list_runs(logs).runs
    files = sorted(logs.glob("*/streams/**/*.parquet"))
    rows = sum(info.rows for run in runs for info in run.manifest.streams.values())
    times = {"pyarrow": [], "check": [], "check, cached": []}
    for _ in range(ROUNDS):
        spent, read = timed(lambda: sum(pq.read_table(file).num_rows for file in files))
        times["pyarrow"].append(spent)
        assert read == rows
        for run in runs:
            Path(cache_path(run.folder)).unlink(missing_ok=True)
        spent, found = timed(lambda: simlog.check_runs(logs=logs))
        times["check"].append(spent)
        assert all(is_cached(run.folder) for run in runs)
        spent, again = timed(lambda: simlog.check_runs(logs=logs))
        times["check, cached"].append(spent)
        assert again == found
    assert not any(finding.fails for finding in found)
    peer, wall, cached = (min(rounds) for rounds in times.values())
    figure(
        f"Checking the {len(runs)} demo runs",
        f"{seconds(wall)}; {seconds(cached)} once cached",
        f"Reading them with pyarrow: {seconds(peer)}",
        wall / peer,
        at_most=TARGET,
    )


def main():
    if len(sys.argv) > 1:
        compare(Path(sys.argv[1]))
        return
    with tempfile.TemporaryDirectory() as logs:
        for preset in ("lateral-stability", "lateral-stability-validation"):
            simlog.run_sweep(preset, logs=logs)
        compare(Path(logs))


if __name__ == "__main__":
    main()
