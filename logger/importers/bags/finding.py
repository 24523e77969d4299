"""Which files make up a bag. The data files are the truth; `metadata.yaml` only adds to them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from simlog.logger.importers.bags import mcap_file, sqlite_pages
from simlog.logger.importers.bags.blocks import ZSTD_MAGIC
from simlog.logger.importers.bags.sqlite_file import companions
from simlog.schemas.userfiles import read_bytes

METADATA = "metadata.yaml"
ROS1_MAGIC = b"#ROSBAG V"

_DATA_FILE = re.compile(r"(.*?)(?:_(\d+))?\.(mcap|db3|bag)(\.zstd?)?", re.IGNORECASE | re.DOTALL)
_MAGICS = (mcap_file.MAGIC, sqlite_pages.MAGIC, ROS1_MAGIC)


@dataclass
class Metadata:
    files: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


@dataclass
class Bag:
    path: Path
    """The folder or file by which a user knows it."""
    parts: list[Path]
    """The data files, in the order of recording."""
    missing: list[str] = field(default_factory=list)
    """The data files that its metadata lists and that are not there."""
    counts: Counter[str] = field(default_factory=Counter)
    """How many messages its metadata gives each topic."""

    @property
    def files(self) -> list[Path]:
        return [file for part in self.parts for file in (part, *companions(part))]


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(16)


def find_bags(files: Sequence[Path], whole_folder: bool) -> list[Bag]:
    """The bags among files of one folder. A file named by a user may have any ending."""
    data = [
        file
        for file in files
        if _DATA_FILE.fullmatch(file.name)
        or (not whole_folder and first_bytes(file).startswith((*_MAGICS, ZSTD_MAGIC)))
    ]
    # A recorder that dies while it compresses a file leaves both forms.
    plain = {file.name for file in data if file.name == _plain(file.name)}
    data = sorted((f for f in data if f.name in plain or _plain(f.name) not in plain), key=_order)
    if not data:  # Metadata alone is a bag whose data are missing, which deserves an error.
        described = (file for file in files if file.name == METADATA)
        return [Bag(f.parent, [], names) for f in described if (names := _read_metadata(f).files)]
    folder = data[0].parent
    metadata = _read_metadata(folder / METADATA) if whole_folder or data[1:] else Metadata()
    places = {name: place for place, name in enumerate(metadata.files)}
    listed = [file for file in data if _plain(file.name) in places]
    groups = [sorted(listed, key=lambda file: places[_plain(file.name)])] if listed else []
    # Parts count from 0. Metadata that lists part 0 alone may just be out of date.
    begun = {_order(group[0])[0]: group for group in groups if _order(group[0])[1] == 0}
    for file in (file for file in data if _plain(file.name) not in places):
        series, number = _order(file)
        if series in begun and number > _order(begun[series][-1])[1]:
            begun[series].append(file)
        else:
            groups.append([file])
            if number == 0:
                begun.setdefault(series, groups[-1])
    if metadata.files and not listed and len({_order(file)[0] for file in data}) == 1:
        groups = [data]  # The files were renamed.
    bags = [Bag(group[0], group) for group in groups]
    if whole_folder and len(bags) == 1 and (metadata.files or bags[0].parts[1:]):
        bags[0].path = folder
    if whole_folder and (listed or (metadata.files and len(bags) == 1)):
        bags[0].counts = metadata.counts
        present = {_plain(file.name) for file in data}
        absent = [name for name in metadata.files if name not in present]
        bags[0].missing = absent if len(bags[0].parts) < len(metadata.files) and listed else []
    return bags


def _plain(name: str) -> str:
    return re.sub(r"\.zstd?$", "", name, flags=re.IGNORECASE)


def _order(file: Path) -> tuple[tuple[str, str], int]:
    """A file's series and its number in it, so that part 10 follows part 9."""
    match = _DATA_FILE.fullmatch(file.name)
    if match is None or match[2] is None or match[3].lower() == "bag":
        return (file.name, ""), -1
    return (match[1], match[3].lower()), int(match[2])


def _read_metadata(path: Path) -> Metadata:
    """Empty if it is absent or damaged: a bag is read without it."""
    if not path.is_file():
        return Metadata()
    from ruamel.yaml import YAML

    def keys(node: Any) -> dict[str, Any]:
        return {key.value: value for key, value in node.value}

    try:
        # As nodes, since making values of aliases may take exponential time.
        info = keys(keys(YAML(typ="base").compose(read_bytes(path)))["rosbag2_bagfile_information"])
        counts: Counter[str] = Counter()
        topics = info.get("topics_with_message_count")
        for entry in map(keys, topics.value if topics and topics.id == "sequence" else ()):
            name, count = keys(entry["topic_metadata"])["name"], entry["message_count"]
            counts[name.value] += min(int(count.value), 2**62)
        files = info["relative_file_paths"].value
        names = [_plain(PureWindowsPath(file.value).name) for file in files]
    except Exception:  # The parser fails in many ways, running out of stack among them.
        return Metadata()
    return Metadata(list(dict.fromkeys(names)), counts)
