"""How a long job tells its caller what it is doing. The library itself never prints."""

from collections.abc import Callable

Progress = Callable[[str, float, float], None]
"""Hears the name of a stage, how much of it is done, and how much there is in all."""

Notify = Callable[[str], None]
"""Hears a sentence for the user. A warning is a `WarningText`."""


class WarningText(str):
    """A warning. As text it reads `warning: MESSAGE`, so that `print` can serve as a `Notify`."""

    message: str

    def __new__(cls, message: str) -> "WarningText":
        text = super().__new__(cls, f"warning: {message}")
        text.message = message
        return text

    def __reduce__(self) -> tuple[type["WarningText"], tuple[str]]:
        return WarningText, (self.message,)


def quiet(*_: object) -> None:
    """The default for either."""
