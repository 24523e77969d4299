"""What the manifests that simlog writes have in common."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from simlog.schemas.channels import CHANNELS, AnyChannelName, Channel
from simlog.schemas.errors import SimlogError
from simlog.schemas.userfiles import describe_invalid


class Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Declaring(Stored):
    """A manifest that names channels, and so must say what the custom ones mean."""

    custom: dict[AnyChannelName, Channel] = Field(default_factory=dict)
    """Each of its channels that is not a standard one."""

    @property
    def declared(self) -> dict[str, Channel]:
        """The standard channels and its custom ones, by name."""
        return CHANNELS | self.custom


class Versioned(Stored):
    format: int


Manifest = TypeVar("Manifest", bound=Versioned)


def parse_stored(
    model: type[Manifest],
    path: Path,
    newest: int,
    failure: type[SimlogError],
    remedy: str,
    context: object = None,
) -> Manifest:
    """Read a manifest. One of a newer format is refused by name, whether or not it parses."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise failure(f"{path}: {error.strerror}.", remedy) from None
    return parse_bytes(model, data, path, newest, failure, remedy, context)


def parse_bytes(
    model: type[Manifest],
    data: bytes,
    path: object,
    newest: int,
    failure: type[SimlogError],
    remedy: str,
    context: object = None,
) -> Manifest:
    """As `parse_stored`, for what has been read from the place `path`."""
    try:
        manifest = model.model_validate_json(data, context=context)
        version = manifest.format
    except ValidationError as error:
        version = newest
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            version = int(json.loads(data)["format"])
        if version <= newest:
            raise failure(f"{path}: {describe_invalid(error).splitlines()[0]}", remedy) from None
    if version > newest:
        raise failure(
            f"{path}: format {version} is newer than this simlog's {newest}.", "Upgrade simlog."
        )
    return manifest
