"""The errors that simlog raises. Each says what is wrong, where, and what to do about it."""

import difflib
import importlib.util
from collections.abc import Iterable


class SimlogError(Exception):
    """The root of every error that bad input or a bad environment can cause."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem}\n{self.remedy}".rstrip()


class UsageError(SimlogError):
    """An argument is wrong, whatever the data. The command line exits with status 2."""


class DamagedRunError(SimlogError):
    """A stored run cannot be read. Commands over many runs name it and go on."""


class RunBusyError(SimlogError):
    """A run is being recorded or changed, so the same call may succeed later."""


class RemovedRunError(SimlogError):
    """A run is in the trash of its logs folder."""


class NotFoundError(SimlogError):
    """A request names something that is not in the folders that the viewer serves."""


class NoMatchError(SimlogError):
    """A condition on tags holds for no run, which is more often a slip than meant."""


class DiskError(SimlogError):
    """The disk refused a write. What was written before is kept."""


class StorageError(SimlogError):
    """Object storage refused a request, or could not be reached."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `name`, or else lists them."""
    names = {choice.casefold(): choice for choice in valid}
    if close := difflib.get_close_matches(name.casefold(), names, n=1):
        return f'Did you mean "{names[close[0]]}"?'
    if not names:
        return "There are none to choose from."
    listed = list(names.values())
    return f"Choose from: {', '.join(listed[:40])}{', ...' if len(listed) > 40 else '.'}"


def require_extra(module: str, extra: str) -> None:
    """Raise an error that names the extra to install, unless `module` can be imported."""
    if importlib.util.find_spec(module) is None:
        raise SimlogError(
            f"this needs {module}, which is not installed.",
            f'In the simlog folder, run: pip install ".[{extra}]"',
        )
