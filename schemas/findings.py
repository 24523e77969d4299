"""What `simlog check` finds in a run, and what a dataset does about it."""

from typing import Literal

from pydantic import Field

from simlog.schemas.stored import Stored

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

Span = tuple[int, int, int]
"""An episode, and the first and last `t_ns` of a stretch in it."""


class Finding(Stored):
    """One fault, or one thing that the check cannot tell.

    Only bad values have `spans`. A gap has none, since it holds no values to mask.
    """

    run: str = ""
    severity: Severity
    channel: str | None = None
    """Null where the finding concerns a stream or the whole run."""
    message: str
    code: str
    """The kind of finding, such as `sign` or `gap`. Unlike the message, it never changes."""
    mend: str | None = None
    """The fix: one or more lines for a mapping's `[channels]` table."""
    spans: list[Span] = Field(default_factory=list)
    """The stretches that a local fault affects, in order."""
    follows: str | None = None
    """For a derived channel: the key of the finding that it inherits, and is waived with."""
    waived: bool = False

    @property
    def key(self) -> str:
        """The name under which `run.json` holds a waiver of this finding."""
        return f"{self.channel}:{self.code}" if self.channel else self.code

    @property
    def fails(self) -> bool:
        """Whether it makes `simlog check` fail."""
        return self.severity == "error" and not self.waived

    @property
    def excludes(self) -> bool:
        """Whether datasets exclude this run's `channel`, or the whole run if there is none."""
        return self.fails and not self.spans

    @property
    def masks(self) -> bool:
        """Whether a dataset treats `channel` as missing within `spans`."""
        return bool(self.spans) and not self.waived
