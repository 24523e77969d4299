"""The errors that only the viewer raises. `routes.responses` gives each error its HTTP status."""

from simlog.schemas.errors import SimlogError


class NotFoundError(SimlogError):
    """A request names something that is not in the folders being served."""


class RunBusyError(SimlogError):
    """A run is being recorded or changed, so the same request may succeed later."""
