"""The `simlog` command."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from simlog.cli import check, datasets, runs, training
from simlog.cli.common import print_json, say, warn
from simlog.cli.demo import demo
from simlog.cli.doctor import doctor
from simlog.cli.drive import drive, keep_recoveries
from simlog.cli.importing import import_
from simlog.cli.record import record
from simlog.cli.record_ac import ac, install_app, restore
from simlog.cli.replay import replay
from simlog.cli.scenarios import app as scenarios
from simlog.cli.study_ignition import ignition
from simlog.cli.view import view

app = typer.Typer(
    help="Turn simulated and recorded driving into training sets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
record.command()(ac)
app.add_typer(record, name="record")
app.add_typer(scenarios, name="scenarios")
app.command("import")(import_)
app.command()(replay)
app.command("ls")(runs.ls)
app.command("show")(runs.show_run)
app.command("tag")(runs.tag)
app.command("map")(runs.mend)
app.command("mark")(runs.mark)
app.command()(check.check)
app.command()(check.waive)
app.command()(check.coverage)
app.command("export")(runs.export)
app.command("build-dataset")(datasets.build)
app.command()(view)
app.command()(doctor)
app.command("install-ac-app")(install_app)
app.command("restore-ac")(restore)
app.command("train")(training.train)
app.command("evaluate")(training.evaluate)
app.command("estimate")(training.estimate)
app.command("export-onnx")(training.export_onnx)
app.command()(drive)
app.command()(keep_recoveries)
training.study.command()(ignition)
app.add_typer(training.study, name="study")


@app.command()
def schema(
    kind: Annotated[str, typer.Argument(help="mapping, grid, recipe, car, run or dataset")],
) -> None:
    """Print the JSON Schema of one of simlog's files."""
    from simlog.schemas.json_schema import json_schema

    print_json(json_schema(kind))


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"simlog {version('simlog')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A name that the terminal's encoding lacks must not fail a command whose work is done.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Imports make most of a command's objects, and none is garbage: look seldom, and not at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="simlog")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        warn(
            f"{place}{error.strerror or error}.\nCheck the path, its rights and the disk.", "error"
        )
        raise SystemExit(1) from None
    except Exception as error:
        from simlog.schemas.errors import SimlogError, UsageError

        if not isinstance(error, SimlogError):
            raise
        warn(error, "error")
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
