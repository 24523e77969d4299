"""What the readers of all bag formats have in common."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path

from simlog.logger.ros.layout import Ints
from simlog.logger.ros.payloads import Payloads
from simlog.logger.ros.run_record import RunRecord
from simlog.schemas.errors import SimlogError

BLOCK_BYTES = 8 * 2**20
MAX_RECORD_BYTES = 2**30
"""The largest message or chunk."""
DEFINITION_FORMS = ("ros2msg", "ros2idl", "ros1msg", "unknown")
"""rosbag2 calls the text of a service unknown if it uses no other type."""
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
ROS1_MAGIC = b"#ROSBAG V"
COPY_AGAIN = "Copy the bag again from where it was recorded."


class BagFileError(SimlogError):
    """Nothing in a data file can be read. The other files of its bag may still be."""

    def __init__(self, problem: str, remedy: str = COPY_AGAIN) -> None:
        super().__init__(problem, remedy)


class CorruptRecordError(Exception):
    """One record of a data file is truncated or malformed. Its reader resumes after it."""


@dataclass(frozen=True)
class Topic:
    name: str
    type: str = ""
    encoding: str = "cdr"
    definition: str | None = None
    qos: str = field(default="", compare=False)
    type_hash: str = field(default="", compare=False)
    node: str = field(default="", compare=False)
    """The name of the publishing node, where the bag has it."""
    copy_of: str = field(default="", compare=False)
    """In simlog's export, the topic whose values it repeats."""


@dataclass(frozen=True)
class MessageBlock:
    """Messages in file order. Its buffer may be reused for the next block."""

    payloads: Payloads
    channels: Ints
    receive_ns: Ints
    source_ns: Ints
    """Zero, or equal to `receive_ns`, where the bag does not know it."""
    sequence: Ints


class DataFile(ABC):
    """One `.mcap`, `.db3` or `.bag`. Its attributes are complete once `blocks` is exhausted."""

    def __init__(self, path: Path, origin: Path) -> None:
        """`origin` is the user's file, and `path` that file or a decompressed copy of it."""
        self._path, self._origin = path, origin
        self.topics: dict[int, Topic] = {}
        """By the numbers in `MessageBlock.channels`."""
        self.publishers: dict[int, str | int] = {}
        """What identifies each channel's publisher among those of its topic, in every file."""
        self.counts: dict[int, int] = {}
        """How many messages the file declares for each channel, if it does."""
        self.faults: list[str] = []
        """Why some of the file could not be read."""
        self.run_record: RunRecord | None = None
        """What a file that simlog exported says of its run."""
        self.fraction_read = 0.0
        self._channel_counts: Counter[tuple[str, str]] = Counter()

    def _add_channel(self, number: int, topic: Topic) -> None:
        """A writer that knows a topic's publishers gives each a channel of its own."""
        if number not in self.topics:
            self._channel_counts[topic.name, topic.type] += 1
            self.publishers[number] = topic.node or self._channel_counts[topic.name, topic.type]
            self.topics[number] = topic

    @abstractmethod
    def blocks(self) -> Generator[MessageBlock, None, None]: ...
