"""A 1 GB CSV log to Parquet: `simlog import` beside Polars and pandas, as whole processes.

python benchmarks/run.py import_csv [MEGABYTES]

simlog is timed twice: storing the table, which is all that the peers do, and with a mapping,
when it also checks the run.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measuring import command, figure, run, seconds

SPEED_TARGET, MEMORY_TARGET = 1.0, 0.25
ROUNDS = 3
PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1]).to_parquet(sys.argv[2])"
POLARS = "import sys, polars; polars.scan_csv(sys.argv[1]).sink_parquet(sys.argv[2])"
MAPPING = """\
[time]
from = "Time"
[channels]
speed = "Speed"
ax = "AccX"
ay = "AccY"
yaw_rate = "YawRate"
steering_wheel_angle = "Steering"
"""


def write_log(path: Path, megabytes: float) -> None:
    """A test drive at 1 kHz: motion, analogue inputs with 2 to 6 decimals, and state flags."""
    random, rows, first = np.random.default_rng(0), 5_000, 0
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            t = (first + np.arange(rows)) / 1000
            speed, turn = 20 + 8 * np.sin(t / 7), 0.2 * np.sin(t / 2) * np.sin(t / 31)
            measured = {
                "Speed [km/h]": speed * 3.6,
                "AccX [m/s^2]": 8 / 7 * np.cos(t / 7),
                "AccY [m/s^2]": speed * turn,
                "YawRate [deg/s]": np.degrees(turn),
                "Steering [deg]": np.degrees(turn * 2.7 * 15 / speed),
            } | {f"Analog{n} [V]": 5 * np.sin(t * (n + 1) / 9) for n in range(30)}
            columns = {"Time [s]": t}
            for n, (name, values) in enumerate(measured.items()):
                columns[name] = np.round(values + random.normal(0, 0.02, rows), 2 + n % 5)
            columns |= {f"State{n}": (t // (3 + n) % 6).astype(int) for n in range(4)}
            pl.DataFrame(columns).write_csv(file, include_header=first == 0)
            first += rows


def totals(files: object) -> tuple[float, ...]:
    table = pl.scan_parquet(files).cast(pl.Float64)
    return table.select(pl.len(), pl.all().abs().sum()).collect(engine="streaming").row(0)


def compare(folder: Path, megabytes: float) -> None:
    log, logs, table = folder / "drive.csv", folder / "logs", folder / "peer.parquet"
    write_log(log, megabytes)
    (mapping := folder / "drive.toml").write_text(MAPPING)
    importing = ("import", log, "--logs", logs)
    rounds = []
    for _ in range(ROUNDS):
        used = []
        for peer in (PANDAS, POLARS):
            table.unlink(missing_ok=True)
            used.append(run(sys.executable, "-c", peer, log, table))
        for more in ((), ("--mapping", mapping)):
            shutil.rmtree(logs, ignore_errors=True)
            used.append(command(*importing, *more))
        rounds.append(used)
    assert np.allclose(totals(sorted(logs.glob("*/streams/*/*.parquet"))), totals(table), rtol=1e-9)

    pandas, polars, stored, checked = map(min, zip(*rounds, strict=True))
    for work, ours, name, peer, target in (
        (f"A {log.stat().st_size / 1e9:.1f} GB CSV", stored, "Polars", polars, SPEED_TARGET),
        ("The same", stored, "pandas", pandas, None),
        ("The same, mapped and checked", checked, "Polars", polars, None),
    ):
        times = seconds(ours.wall_s), f"{name}: {seconds(peer.wall_s)}"
        figure(work, *times, peer.wall_s / ours.wall_s, at_least=target)
    times = seconds(stored.cpu_s), f"Polars: {seconds(polars.cpu_s)}"
    figure("Storing it, CPU", *times, polars.cpu_s / stored.cpu_s)
    peak_mb = max(stored.peak_mb, checked.peak_mb)
    memory = f"{peak_mb:,.0f} MB", f"pandas: {pandas.peak_mb:,.0f} MB"
    figure("Its peak memory", *memory, peak_mb / pandas.peak_mb, at_most=MEMORY_TARGET)


if __name__ == "__main__":
    for size in [float(word) for word in sys.argv[1:]] or [1000]:
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch), size)
