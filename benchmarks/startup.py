"""`simlog --help` beside the help of a bare typer app. The best of 20 counts."""

import sys

from measuring import figure, run, seconds

BARE = """
import typer
app = typer.Typer(add_completion=False)
app.command("one")(lambda: None)
app.command("two")(lambda: None)
app()
"""
OURS = "from simlog.cli.main import main; main()"

if __name__ == "__main__":
    rounds = [
        [run(sys.executable, "-c", code, "--help") for code in (OURS, BARE)] for _ in range(20)
    ]
    ours, bare = (min(side).wall_s for side in zip(*rounds, strict=True))
    peer = f"A bare typer app: {seconds(bare)}"
    figure("`simlog --help`", seconds(ours), peer, ours / bare, at_most=1.5)
