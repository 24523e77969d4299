"""How a long job tells its caller what it is doing. The library itself never prints."""

from collections.abc import Callable

Progress = Callable[[str, float, float], None]
"""Hears the name of a stage, how much of it is done, and how much there is in all."""

Notify = Callable[[str], None]
"""Hears a sentence for the user. One that starts with `warning: ` is a warning."""


def quiet(*_: object) -> None:
    """The default for either."""
