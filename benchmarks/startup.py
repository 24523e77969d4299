"""`simlog --help` beside the help of a bare typer app. The best of 20 counts.

python benchmarks/startup.py
"""

import subprocess
import sys
import time

TARGET = 1.5
BARE = """
import typer
app = typer.Typer(add_completion=False)
app.command("one")(lambda: None)
app.command("two")(lambda: None)
app()
"""
OURS = "from simlog.cli.main import main; main()"


def timed(code):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code, "--help"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


if __name__ == "__main__":
    ours, bare = map(min, zip(*((timed(OURS), timed(BARE)) for _ in range(20)), strict=True))
    print(f"simlog {ours * 1e3:.0f} ms, typer {bare * 1e3:.0f} ms: {ours / bare:.2f}x", end=" ")
    print(f"(target at most {TARGET}x)")
