"""What the readers of both bag formats hand on."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Protocol

from simlog.logger.ros.layout import Ints
from simlog.logger.ros.payloads import Payloads
from simlog.schemas.errors import SimlogError

BLOCK_BYTES = 8 * 2**20
MAX_RECORD_BYTES = 2**30
"""The largest message or chunk."""
DEFINITION_FORMS = ("ros2msg", "ros2idl", "unknown")
"""rosbag2 calls the text of a service unknown if it uses no other type."""
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class UnreadableError(SimlogError):
    """Nothing in a data file can be read. The other files of its bag may still be."""


@dataclass(frozen=True)
class Topic:
    name: str
    type: str = ""
    encoding: str = "cdr"
    definition: str | None = None
    qos: str = field(default="", compare=False)
    type_hash: str = field(default="", compare=False)


@dataclass(frozen=True)
class Block:
    """Messages in file order. Its buffer may be reused for the next block."""

    payloads: Payloads
    channels: Ints
    receive_ns: Ints
    source_ns: Ints
    """Zero, or equal to `receive_ns`, where the bag does not know it."""
    sequence: Ints


class DataFile(Protocol):
    """One `.mcap` or `.db3` file. Its attributes are complete once `blocks` is exhausted."""

    topics: dict[int, Topic]
    """By the numbers in `Block.channels`."""
    counts: dict[int, int]
    """How many messages the file says that each channel has, if it does."""
    faults: list[str]
    """Why some of the file could not be read."""
    share: float
    """How much of the file has been read."""

    def blocks(self) -> Generator[Block, None, None]: ...


def ros1_error(path: object) -> SimlogError:
    return SimlogError(
        f"{path}: this is a ROS 1 bag, and simlog reads ROS 2 bags.",
        "Convert the .bag file first: rosbags-convert --src FILE.bag --dst FOLDER",
    )


def too_large_error(path: object) -> SimlogError:
    return SimlogError(
        f"{path}: holds a message or chunk of over {MAX_RECORD_BYTES // 2**30} GB.",
        "Write the bag again with smaller chunks, or without that topic.",
    )
