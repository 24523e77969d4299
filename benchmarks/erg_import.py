"""An ERG result to Parquet: `simlog import` beside cmerg with pandas, as whole processes.

python benchmarks/run.py erg_import [ROWS]
"""

import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measuring import command, figure, run, seconds

TARGET = 2.0
COLUMNS = 146
PEER = """import sys, cmerg
cmerg.ERG(sys.argv[1]).to_pd().to_parquet(sys.argv[2], compression="zstd")"""


def write_result(path: Path, rows: int) -> None:
    """Smooth signals with a little noise, and some constant ones, as in a driving log."""
    names = [f"Car.Q{number}" for number in range(COLUMNS)]
    record = np.dtype([("Time", "<f8"), *((name, "<f4") for name in names)])
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(b"CM-ERG\0\0" + struct.pack("<BBH4x", 1, 0, record.itemsize))
        for first in range(0, rows, 20_000):
            block = np.zeros(min(20_000, rows - first), record)
            block["Time"] = t = (first + np.arange(len(block))) / 100
            for number, name in enumerate(names[: COLUMNS * 4 // 5], 1):
                block[name] = np.sin(t * number / 50) + random.normal(0, 1e-4, len(block))
            file.write(block.tobytes())
    lines = ["#INFOFILE1.1", "File.Format = erg", "File.ByteOrder = LittleEndian"]
    lines += ["File.DateInSeconds = 1700000000", ""]
    for number, name in enumerate(["Time", *names], 1):
        kind = "Double" if name == "Time" else "Float"
        lines += [f"File.At.{number}.Name = {name}", f"File.At.{number}.Type = {kind}"]
        lines += [f"Quantity.{name}.Unit = {'s' if name == 'Time' else 'm'}", ""]
    Path(f"{path}.info").write_text("\n".join(lines))


def compare(folder: Path, rows: int) -> None:
    erg, table = folder / "run.erg", folder / "peer.parquet"
    write_result(erg, rows)
    simlog_cost = min(command("import", erg, "--logs", folder / n) for n in "abc")
    peer = min(run(sys.executable, "-c", PEER, erg, table) for _ in range(3))
    sums = [
        pl.scan_parquet(files).cast(pl.Float64).sum().collect(engine="streaming").row(0)
        for files in (sorted((folder / "a").rglob("*.parquet")), table)
    ]
    assert np.allclose(*sums)
    times = seconds(simlog_cost.wall_s), f"cmerg and pandas: {seconds(peer.wall_s)}"
    work = f"A {erg.stat().st_size / 1e6:,.0f} MB CarMaker result"
    figure(work, *times, peer.wall_s / simlog_cost.wall_s, at_least=TARGET)


if __name__ == "__main__":
    for count in [int(word) for word in sys.argv[1:]] or [1_000_000]:
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch), count)
