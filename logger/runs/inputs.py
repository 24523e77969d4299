"""The values of a simulation's inputs, such as its car and its track, as its run keeps them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath

import xxhash

from simlog.logger.fs.atomic import replacing
from simlog.logger.fs.blocks import file_blocks
from simlog.logger.runs.versions import CAR
from simlog.schemas.run import RunManifest
from simlog.schemas.tags import TagValue

FOLDER = "inputs"
MAX_COPY_BYTES = 2**20
"""Of a larger file a run keeps only the hash."""


@dataclass(frozen=True)
class Input:
    """What the value of one tag, such as `car`, stood for when a cell was driven."""

    version: str
    """A hash of the values, which is equal for two files that differ only in name or comments."""
    values: dict[str, TagValue] = field(default_factory=dict)
    """By key, like "body.mass". A file that is not read by key has its hash under its name."""
    files: dict[str, bytes] = field(default_factory=dict)
    """The copies that the run keeps, by name. The first is the one that the tag names."""
    editable: bool = True
    """False for one that comes with simlog."""

    @staticmethod
    def of_file(path: Path, version: str | None = None) -> "Input":
        """A file whose `version` is given, or is the hash of its bytes."""
        version = version or file_version(path)
        return Input(version, {path.name: version}, copy_of(path))


def version_of(values: object) -> str:
    text = json.dumps(values, sort_keys=True)
    return xxhash.xxh3_64_hexdigest(text.encode())


def file_version(path: Path) -> str:
    digest = xxhash.xxh3_64()
    for block in file_blocks(path):
        digest.update(block)
    return digest.hexdigest()


def copy_of(path: Path) -> dict[str, bytes]:
    """A file's content by its name, unless it is too large to keep with each run."""
    return {path.name: path.read_bytes()} if path.stat().st_size <= MAX_COPY_BYTES else {}


def record_inputs(manifest: RunManifest, inputs: Mapping[str, Input]) -> None:
    for tag, given in inputs.items():
        manifest.versions[tag], manifest.inputs[tag] = given.version, given.values


def store_inputs(folder: Path, manifest: RunManifest, inputs: Mapping[str, Input]) -> None:
    """Record `inputs` in the manifest, and copy their files into the run's folder."""
    record_inputs(manifest, inputs)
    for given in inputs.values():
        for name, content in given.files.items():
            path = _copy_path(folder, given.version, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                temporary.write_bytes(content)


def car_values(manifest: RunManifest, unstored: Mapping[str, TagValue]) -> dict[str, TagValue]:
    """The values of the car that drove a run, by keys like "body.mass".

    They are those of its file, or else `unstored`, but for what its cell set or drew.
    """
    varied = {key: value for key, value in manifest.tags.items() if "." in key}
    drawn = manifest.details.get("drawn")
    of_file = manifest.inputs.get(CAR) or unstored
    return {**of_file, **varied, **(drawn if isinstance(drawn, dict) else {})}


def read_input(folder: Path, manifest: RunManifest, tag: str) -> Input:
    """What a run has stored for one of the tags in its `versions`."""
    version, values = manifest.versions[tag], manifest.inputs.get(tag, {})
    paths = {name: _copy_path(folder, version, name) for name in values}
    files = {name: path.read_bytes() for name, path in paths.items() if path.is_file()}
    return Input(version, values, files)


def _copy_path(folder: Path, version: str, name: str) -> Path:
    return folder / FOLDER / PurePath(version).name / name.replace("/", "_").replace("\\", "_")
