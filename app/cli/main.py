"""The `simlog` command."""

import typer

from simlog.cli.common import warn
from simlog.cli.importing import import_
from simlog.cli.record import record
from simlog.cli.scenarios import app as scenarios

app = typer.Typer(
    help="Turn simulated and recorded driving into training sets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(record, name="record")
app.add_typer(scenarios, name="scenarios")
app.command("import")(import_)


@app.callback()
def _root() -> None:
    pass


def main() -> None:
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
