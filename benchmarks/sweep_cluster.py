"""What the command itself needs while two Dask workers on loopback drive its cells.

For the runs that are sent back, the workers are told of a logs folder that they cannot see.
"""

import shutil
import tempfile
from pathlib import Path

from measuring import call, figure, seconds
from sizes.runs import grid

from support.sweeps import dask_cluster

FEW, MANY = 200, 2_000
UNSHARED = """
from simlog.scenarios.sweep import driving
drive = driving._drive_on_cluster
driving._drive_on_cluster = lambda *given: drive(*given[:-1], given[-1] / "unseen")
"""


def sweep(folder, address, cells, setup):
    grid(folder, cells)
    shutil.rmtree(folder / "logs", ignore_errors=True)
    return call(f"simlog.run_sweep('grid.toml', cluster={address!r})", setup, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, dask_cluster(Path(name, "dask"), 2) as (address, _):
        for how, setup in (("runs are sent back", UNSHARED), ("workers store them", "")):
            few, many = (sweep(Path(name), address, cells, setup) for cells in (FEW, MANY))
            each = seconds((many.cpu_s - few.cpu_s) / (MANY - FEW))
            figure(
                f"The command's CPU time and memory for {MANY:,} cells on Dask, if {how}",
                f"{each} a cell, {many.peak_mb:,.0f} MB",
                f"{FEW} cells: {few.peak_mb:,.0f} MB",
            )
