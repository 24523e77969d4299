"""Printing: results go to standard output, and warnings and progress to standard error."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import typer

from simlog.schemas.progress import WarningText

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

    from simlog.schemas.progress import Progress

DEFAULT_LOGS = Path("logs")


@cache
def _json_stream() -> TextIO:
    """Standard output. From here on, all else that is written there goes to standard error."""
    kept = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="ascii")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
    return kept


def reserve_stdout(as_json: bool) -> bool:
    """With --json, not even a plugin or a worker can print into the answer."""
    if as_json:
        _json_stream()
    return as_json


def print_json(value: object) -> None:
    """Takes dataclasses, pydantic models and paths too. What is not a finite number is null."""
    print(_as_json(value), file=_json_stream(), flush=True)


def print_json_list(items: Iterable[object]) -> None:
    """The same text as `print_json` gives for a list, of which little is in memory at a time."""
    stream, items, before = _json_stream(), iter(items), "["
    while some := list(islice(items, 256)):
        stream.write(before + _as_json(some)[1:-2])
        before = ","
    print("[]" if before == "[" else "\n]", file=stream, flush=True)


def _as_json(value: object) -> str:
    from pydantic_core import to_jsonable_python

    return json.dumps(to_jsonable_python(value, inf_nan_mode="null"), indent=2)


@cache
def console(stderr: bool = False) -> "Console":
    """Markup is off, so that users' names and tags stay text."""
    from rich.console import Console

    output = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not output.is_terminal:
        output.width = 200
    return output


def say(text: object) -> None:
    typer.echo(str(text))


def note(text: object) -> None:
    say(f"note: {text}")


def warn(text: object, label: str = "warning") -> None:
    colour = "red" if label in ("error", "failed") else "yellow"
    typer.echo(f"{typer.style(f'{label}:', fg=colour)} {text}", err=True)


def notify(text: str) -> None:
    """Pass on what the library has to tell while it works."""
    if isinstance(text, WarningText):
        warn(text.message)
    else:
        say(text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def typed(*words: object, logs: Path = DEFAULT_LOGS) -> str:
    """A simlog command as it is typed in this system's shell, with --logs if it needs that."""
    import shlex
    import subprocess

    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    elsewhere = () if logs == DEFAULT_LOGS else ("--logs", logs)
    return join(["simlog", *map(str, (*words, *elsewhere))])


def table(*headers: str) -> "Table":
    """A table in simlog's style. A header that ends in `>` is aligned right."""
    from rich import box
    from rich.table import Table

    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header in headers:
        right = header.endswith(">")
        result.add_column(header.rstrip(">"), justify="right" if right else "left", overflow="fold")
    return result


def show(result: "Table") -> None:
    console().print(result, soft_wrap=False)


@contextmanager
def progress_bar(stage: str, shown: bool = True) -> Iterator["Progress"]:
    """Drawn only at a terminal. It pulses under the name `stage` until it is told more."""
    if not (shown and sys.stderr.isatty()):
        yield lambda *_: None
        return
    from rich import progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console(stderr=True),
        transient=True,
        # Otherwise what is said meanwhile would leave a file that standard output was sent to.
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(stage, total=None)

        def update(stage: str, done: float, total: float) -> None:
            if done < bar.tasks[0].completed:  # A new stage has its own time left.
                bar.reset(task)
            bar.update(task, description=stage, completed=done, total=total)

        yield update
