"""What a listing knows of one run. The index keeps these values."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from sys import intern
from typing import Any, NamedTuple

from pydantic_core import to_json

from simlog.logger.runs.versions import labelling_keys
from simlog.logger.store.manifests import read_header, read_manifest
from simlog.schemas.errors import DamagedRunError
from simlog.schemas.mapping import Mapping as ChannelMapping
from simlog.schemas.run import RunHeader, RunManifest, describe_lost

DAMAGED = "damaged"
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, timezone.utc), timedelta(microseconds=1)
_OUTLINED = RunHeader.model_fields.keys() - {"id", "tags"}


class Row(NamedTuple):
    id: str
    created: int
    """Microseconds since 1970."""
    name: str
    status: str
    source: str
    origin: str
    streams: int
    rows: int
    lost: str
    tags: str
    """As JSON."""
    tag_line: str
    labelling: str
    """As JSON, the keys on which the labels of cars and tracks depend. Many runs share them."""
    outline: str
    """As JSON, the other keys of the header, and the few of the manifest that the viewer lists."""
    parts: str
    """The paths of its Parquet files from its folder, with spaces between."""


def tag_line(tags: Mapping[str, object]) -> str:
    return " ".join(f"{name}={value}" for name, value in tags.items())


def damage_summary(run_id: str, error: DamagedRunError) -> dict[str, Any]:
    """A damaged run's entry in `simlog ls --json`."""
    blank: dict[str, Any] = {"status": DAMAGED, "source": None, "tags": {}, "streams": {}}
    return {"id": run_id, "name": run_id, **blank, "error": error.problem}


def read_row(
    folder: Path, mappings: dict[bytes, ChannelMapping]
) -> tuple[Row | None, DamagedRunError | None]:
    """A run's row, unless not even its header can be read, and its damage."""
    from simlog.logger.runs.run import Run

    try:
        stored = read_manifest(folder, mappings)
        run = Run(folder, stored)
        return _row(run.manifest, run.status, _parts(stored)), None
    except DamagedRunError as error:
        with suppress(DamagedRunError):
            return _row(RunManifest(**vars(read_header(folder))), DAMAGED, ""), error
        return None, error


def _parts(manifest: RunManifest) -> str:
    from simlog.logger.store.parts import part_name

    streams = manifest.streams.values()
    return intern(" ".join(part_name(info, part) for info in streams for part in info.parts))


def _row(run: RunManifest, status: str, parts: str) -> Row:
    streams = list(run.streams.values())
    outline = run.model_dump(include=_OUTLINED, exclude_defaults=True)
    outline["streams"] = {name: {"lost": info.lost} for name, info in run.streams.items()}
    if "name" in run.details:
        outline["details"] = {"name": run.details["name"]}
    if run.mapping.custom:
        outline["mapping"] = {"custom": dict.fromkeys(run.mapping.custom)}
    return Row(
        id=run.id,
        created=(run.created - _EPOCH) // _MICROSECOND,
        name=run.name,
        status=status,
        source=run.source,
        origin=run.state.origin,
        streams=len(streams),
        rows=sum(info.rows for info in streams),
        lost=describe_lost(streams),
        tags=to_json(run.tags).decode(),
        tag_line=tag_line(run.tags),
        labelling=intern(to_json(labelling_keys(run)).decode()),
        outline=to_json(outline).decode(),
        parts=parts,
    )
