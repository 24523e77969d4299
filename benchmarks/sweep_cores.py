"""What a second core gains on a sweep of 4,700 J-turns and slaloms. It needs a quiet machine.

Each time is the whole command's, held to that many cores. The bound is Amdahl's, from CPU times:
a sweep of one cell is the part that a second core cannot shorten.
"""

import tempfile
from pathlib import Path

from measuring import call, figure, seconds
from sizes.runs import grid
from sweep import sweep

CELLS, TARGET = 4_700, 1.85
SWEEP = "simlog.run_sweep({!r}, {!r}, workers={}); print(time.process_time())"


def bound(folder):
    (folder / "one.toml").write_text('[vary]\nmaneuver = "step-steer"\n')
    start = min(call(SWEEP.format("one.toml", f"one{n}", 1), cwd=folder).cpu_s for n in range(3))
    used = call(SWEEP.format("grid.toml", "logs", 2), cwd=folder)
    share = float(used.output) / used.cpu_s
    figure(
        f"The most that a second core can gain on {CELLS:,} cells, by CPU times",
        f"{seconds(start)} to start; the command's own share is {share:.0%}",
        f"All processes: {seconds(used.cpu_s)}",
        used.cpu_s / (start + (used.cpu_s - start) / 2),
    )


def gain(folder):
    rounds = [[sweep(folder, cores, ["grid.toml"]) for cores in (1, 2)] for _ in range(2)]
    one, two = map(min, zip(*rounds, strict=True))
    figure("What it gains", seconds(two), f"One core: {seconds(one)}", one / two, at_least=TARGET)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        grid(Path(name), CELLS)
        bound(Path(name))
        gain(Path(name))
