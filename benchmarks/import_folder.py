"""A folder of small CSV logs to Parquet: `simlog import` beside loops over pandas and Polars.

python benchmarks/run.py import_folder [FILES]

Each file has 1,000 rows of 16 columns. The loops write one file for each, and sync nothing.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measuring import command, figure, run, seconds

TARGET, ROUNDS = 2.0, 2
ROWS, COLUMNS = 1000, 16
LOOP = """import sys, pathlib, {0}
out = pathlib.Path(sys.argv[2])
out.mkdir()
for path in pathlib.Path(sys.argv[1]).iterdir():
    {0}.read_csv(path).{1}(out / f"{{path.stem}}.parquet")"""
PEERS = {
    "pandas": LOOP.format("pandas", "to_parquet"),
    "Polars": LOOP.format("polars", "write_parquet"),
}


def write_logs(folder: Path, count: int) -> None:
    random, t = np.random.default_rng(0), np.arange(ROWS) / 100
    folder.mkdir()
    for number in range(count):
        columns = {"Time [s]": t}
        for n in range(1, COLUMNS):
            values = 5 * np.sin(t * n / 9 + number) + random.normal(0, 0.02, ROWS)
            columns[f"Analog{n} [V]"] = values.round(2 + n % 5)
        pl.DataFrame(columns).write_csv(folder / f"log{number}.csv")


def compare(folder: Path, count: int) -> None:
    write_logs(logs := folder / "csv", count)
    rounds = [
        [command("import", logs, "--logs", folder / f"simlog{n}")]
        + [run(sys.executable, "-c", code, logs, folder / f"{k}{n}") for k, code in PEERS.items()]
        for n in range(ROUNDS)
    ]
    ours, pandas, polars = map(min, zip(*rounds, strict=True))
    stored, peers = (
        pl.scan_parquet(sorted(folder.glob(files))).sum().collect()
        for files in ("simlog0/*/streams/*/*.parquet", "Polars0/*")
    )
    assert np.allclose(stored, peers, rtol=1e-9)
    work, taken = f"A folder of {count:,} small CSV files", seconds(ours.wall_s)
    ratio = pandas.wall_s / ours.wall_s
    figure(work, taken, f"pandas: {seconds(pandas.wall_s)}", ratio, at_least=TARGET)
    figure("The same", taken, f"Polars: {seconds(polars.wall_s)}", polars.wall_s / ours.wall_s)
    times = seconds(ours.cpu_s), f"pandas: {seconds(pandas.cpu_s)}"
    figure(f"{work}, CPU", *times, pandas.cpu_s / ours.cpu_s)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1000)
