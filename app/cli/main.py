"""The `simlog` command: its list of commands, and how an error ends one."""

import atexit
import gc
import io
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from simlog.cli import (
    analyze,
    cars,
    check,
    datasets,
    drive,
    exporting,
    fit_car,
    importing,
    machine,
    predictions,
    record,
    removing,
    runs,
    scenarios,
    sim_to_real,
    studies,
    training,
    transfers,
    view,
)
from simlog.cli.command import refuse_repeats
from simlog.cli.output import say, warn

_COMMANDS: dict[str, dict[str, Callable[..., None] | typer.Typer]] = {
    "Get runs": {
        "demo": datasets.demo,
        "import": importing.import_,
        "record": record.app,
        "scenarios": scenarios.app,
        "fit-car": fit_car.fit_car,
    },
    "Look at runs, and fix them": {
        "ls": runs.ls,
        "show": runs.show_run,
        "cars": cars.cars,
        "view": view.view,
        "check": check.check,
        "analyze": analyze.analyze,
        "waive": check.waive,
        "map": runs.map_run,
        "tag": runs.tag,
        "rename": runs.rename,
        "mark": runs.mark,
        "rm": removing.rm,
        "keep-recoveries": drive.keep_recoveries,
        "export": exporting.export,
        "replay": runs.replay,
    },
    "Datasets and models": {
        "build-dataset": datasets.build,
        "coverage": datasets.coverage,
        "train": training.train,
        "sim-to-real": sim_to_real.sim_to_real,
        "evaluate": predictions.evaluate,
        "predict": predictions.predict,
        "export-onnx": training.export_onnx,
        "estimate": training.estimate,
        "drive": drive.drive,
        "study": studies.app,
    },
    "Object storage": {"push": transfers.push, "pull": transfers.pull},
    "Set up": {
        "doctor": machine.doctor,
        "install-ac-app": machine.install_app,
        "restore-ac": machine.restore,
        "schema": machine.schema,
    },
}

app = typer.Typer(
    help="Turn simulated and recorded driving into trained models. To begin: simlog demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
for _panel, _commands in _COMMANDS.items():
    for _name, _command in _commands.items():
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, name=_name, rich_help_panel=_panel)
        else:
            app.command(_name, rich_help_panel=_panel)(_command)
refuse_repeats(app)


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


def _with_home(word: str) -> str:
    """Shells leave the ~ of "~/my logs" and of --out=~/x, which would name a folder called ~."""
    return re.sub(r"^(--[a-z-]+=)?~(?=/)", lambda at: f"{at[1] or ''}{Path.home()}", word)


def main() -> None:
    sys.argv[1:] = map(_with_home, sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        # A name that the terminal's encoding lacks must not fail a command whose work is done.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Imports make most of a command's objects, and none is garbage: look seldom, and not at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="simlog")
    except Exception as error:
        from simlog.schemas.errors import SimlogError, UsageError

        if isinstance(error, SimlogError):
            warn(error, "error")
        elif isinstance(error, OSError):
            cause = str(error.strerror or error)
            if error.filename:
                cause = f"{error.filename}: {cause}"
            warn(f"{cause}.\nCheck the path, its rights and the disk.", "error")
        elif isinstance(error, MemoryError):
            warn("memory ran out.\nClose other programs, or take fewer runs or channels.", "error")
        else:
            raise
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
    finally:
        # One more Ctrl+C, while Python waits for its threads, would print a traceback.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
