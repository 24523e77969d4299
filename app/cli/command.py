"""The class of every command, which refuses an option that would be ignored or misread."""

from collections import Counter
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from simlog.logger.fs.urls import refuse_url


class Command(TyperCommand):
    """Typer keeps only the last value of a repeated option. This refuses the command instead."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, TyperOption) and _takes_one_value(option):
                remedy = "Give it once"
                if "," in (option.metavar or ""):
                    remedy += ", with commas between the names"
                flags = " or ".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{flags} is given {count} times, and takes one value. {remedy}.")
        rest = super().parse_args(ctx, args)
        for value in ctx.params.values():
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, Path):
                    refuse_url(item)
        return rest


def _takes_one_value(option: TyperOption) -> bool:
    """A plain flag means the same however often it is given. --x and --no-x do not."""
    return bool(option.secondary_opts) if option.is_flag else not option.multiple


def refuse_repeats(app: typer.Typer) -> None:
    """Make a `Command` of every command of `app` and of its groups."""
    for command in app.registered_commands:
        command.cls = Command
    for group in app.registered_groups:
        if group.typer_instance is not None:
            refuse_repeats(group.typer_instance)
