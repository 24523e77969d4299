"""Reading a file of any size, as for a checksum."""

from collections.abc import Iterator
from pathlib import Path


def file_blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(2**20):
            yield block
