"""`simlog-files.json`, which lists a copy in object storage, and what a transfer reports."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from simlog.schemas.stored import Stored, Versioned

INDEX = "simlog-files.json"
INDEX_FORMAT = 1

Kind = Literal["run", "dataset", "model"]


def _stays_inside(name: str) -> str:
    if any(not part or part.startswith(".") for part in name.split("/")) or {*"\\:\0"} & {*name}:
        raise ValueError(f"{name!r} cannot name a file on every system.")
    return name


FileName = Annotated[str, AfterValidator(_stays_inside)]


class FileSum(Stored):
    size: int = Field(ge=0)
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


class Index(Versioned):
    format: int = INDEX_FORMAT
    kind: Kind
    complete: bool = True
    """False from the start of a push until every file has been read back."""
    files: dict[FileName, FileSum]


@dataclass
class Transfer:
    """What a push or a pull did. Runs go by their ids, and a dataset or a model by its kind."""

    kind: Kind
    copied: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    """Those that were there already."""
    failed: dict[str, str] = field(default_factory=dict)
    """The runs that were left out, each with its cause and remedy."""
    bytes: int = 0
    """How much was sent or received."""
