"""What every benchmark shares: timing a process, and printing rows of docs/benchmarks.md."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

SIZES = ("small", "usual", "large")

# A child's peak memory starts at its parent's, so a small process stands between the two.
_LAUNCHER = """
import json, os, sys, time
began = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    json.dump([time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss], file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Usage(NamedTuple):
    """Sorts by wall time, so `min` picks the best round."""

    wall_s: float
    cpu_s: float
    peak_mb: float
    """Resident memory of the largest process."""
    output: str = ""


def run(*command: object, cwd: Path | None = None, status: int = 0, **env: str) -> Usage:
    """Time a whole process, from start to exit."""
    with tempfile.NamedTemporaryFile() as report:
        launch = [sys.executable, "-S", "-c", _LAUNCHER, report.name, *map(str, command)]
        done = subprocess.run(launch, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
        if done.returncode != status:
            raise RuntimeError(f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}")
        wall_s, cpu_s, peak_kb = json.load(report)
    return Usage(wall_s, cpu_s, peak_kb / 1024, done.stdout)


def command(*words: object, cwd: Path | None = None, status: int = 0, **env: str) -> Usage:
    """Time `simlog WORDS`, start-up included."""
    return run(sys.executable, "-m", "simlog", *words, cwd=cwd, status=status, **env)


def call(code: str, setup: str = "", cwd: Path | None = None, **env: str) -> Usage:
    """Time `code` in a new Python that has imported simlog and run `setup`.

    The wall time is that of `code` alone. CPU time and memory are the whole process's.
    """
    lines = ("import simlog, time", setup, "_began = time.perf_counter()", code)
    script = "\n".join([*map(textwrap.dedent, lines), "print(time.perf_counter() - _began)"])
    used = run(sys.executable, "-c", script, cwd=cwd, **env)
    output, _, wall_s = used.output.rstrip().rpartition("\n")
    return used._replace(wall_s=float(wall_s), output=output)


def seconds(value: float) -> str:
    """A duration to two or three digits, such as `1.5 s` or `17 µs`."""
    scale, unit = (1, "s") if value >= 0.1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{_digits(value * scale)} {unit}"


def figure(
    work: str,
    ours: str,
    peer: str = "",
    ratio: float | None = None,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    unit: str = "x",
) -> None:
    """Print one row of a comparison, with the verdict on its target.

    With `at_least`, `ratio` says how many times better simlog is. With `at_most`, it is simlog's
    cost over the peer's. With `unit="%"` it is a percentage.
    """
    shown = target = ""
    if ratio is not None:
        ratio = float(ratio)
        shown = f"{ratio:.2f}%" if unit == "%" else f"{_digits(ratio)}{unit}"
        if at_least is not None:
            target = f"{at_least:g}{unit}" + ", **missed**" * (ratio < at_least)
        if at_most is not None:
            target = f"At most {at_most:g}{unit}" + ", **missed**" * (ratio > at_most)
    _row(work, ours, peer, shown, target)


def sizes(measure: Callable[[Path, str], Iterable[tuple[str, str, Usage]]]) -> None:
    """Print one row for each job, over the sizes on the command line, or over all three.

    `measure(folder, size)` gets an empty folder and one of `SIZES`. It yields the job, a few words
    on its input, and what it used.
    """
    cells: dict[str, dict[str, str]] = {}
    for size in sys.argv[1:] or SIZES:
        with tempfile.TemporaryDirectory() as folder:
            for job, given, used in measure(Path(folder), size):
                cell = f"{given}: {seconds(used.wall_s)}, {used.peak_mb:,.0f} MB"
                print(f"{job}, {cell} ({seconds(used.cpu_s)} of CPU)", file=sys.stderr)
                cells.setdefault(job, {})[size] = cell
    for job, row in cells.items():
        _row(job, *(row.get(size, "") for size in SIZES))


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 2 else f"{value:#.3g}"


def _row(*cells: str) -> None:
    script = Path(sys.argv[0]).resolve().relative_to(Path(__file__).resolve().parent)
    print(f"| `{script.with_suffix('').as_posix()}` | {' | '.join(cells)} |", flush=True)
