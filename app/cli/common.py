"""Options and output that commands share."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress
    from rich.table import Table

DEFAULT_LOGS = Path("logs")

Logs = Annotated[Path, typer.Option("--logs", metavar="DIR", help="The folder of runs.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="K=V", help="A tag. May be repeated.")
]
MappingFile = Annotated[
    Path | None,
    typer.Option("--mapping", metavar="FILE", help="Adds to or overrides the built-in mapping."),
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or the start of it.")]


@cache
def console(stderr: bool = False) -> "Console":
    """Markup is off, so that users' names and tags stay text."""
    from rich.console import Console

    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 200
    return made


def say(text: object) -> None:
    typer.echo(str(text))


def warn(text: object, label: str = "warning") -> None:
    typer.echo(
        typer.style(f"{label}: ", fg="red" if label == "error" else "yellow"), nl=False, err=True
    )
    typer.echo(str(text), err=True)


def quoted(path: Path) -> str:
    """A path as it is typed in this system's shell."""
    import shlex
    import subprocess

    return subprocess.list2cmdline([path]) if sys.platform == "win32" else shlex.quote(str(path))


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def table(*headers: str) -> "Table":
    """A table in simlog's style. A header that ends in `>` is aligned right."""
    from rich import box
    from rich.table import Table

    made = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header in headers:
        right = header.endswith(">")
        made.add_column(header.rstrip(">"), justify="right" if right else "left", overflow="fold")
    return made


def show(made: "Table") -> None:
    console().print(made, soft_wrap=False)


@contextmanager
def stage_progress() -> Iterator[Callable[[str, float, float], None]]:
    """A callback that takes a stage's name, the steps done and the steps in all."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    with _progress_bar() as bar:
        task = bar.add_task("", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


def _progress_bar() -> "Progress":
    """Drawn on standard error, and only at a terminal."""
    from rich.progress import (
        BarColumn,
        Progress,
        TaskProgressColumn,
        TextColumn,
        TimeRemainingColumn,
    )

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console(stderr=True),
        transient=True,
        disable=not console(stderr=True).is_terminal,
    )
