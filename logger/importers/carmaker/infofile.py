"""CarMaker's info files: TestRuns, roads, test series, configuration and `.erg.info`.

The first line starts with `#INFOFILE1`. `key = value` takes one line, and `key:` opens a block
of the tab-indented lines below it. A file is kept as the bytes that were read, so that saving
it changes only the entries that were set.
"""

import codecs
import re
from collections.abc import Iterator, MutableMapping, Sequence
from pathlib import Path

from simlog.schemas.errors import SimlogError
from simlog.schemas.userfiles import read_bytes

MAX_BYTES, MAX_LINES = 256 * 2**20, 2_000_000
FIRST_LINE = b"#INFOFILE1.1 (UTF-8) - Do not remove this line!\n"

Value = str | Sequence[str]
"""One line's text, or the lines of a block."""

_ENTRY = re.compile(rb'("[^"]*"|[^\s=:#"][^\s=:]*) *\t*(=[ \t]?|:)')
_PLAIN_KEY = re.compile(r'[^\s=:#"][^\s=:"]*')


class InfoFile(MutableMapping[str, Value]):
    """An info file's entries, in order. Of a key that is given twice, the last counts."""

    def __init__(self, data: bytes = FIRST_LINE, origin: object = "info file") -> None:
        if not data.removeprefix(codecs.BOM_UTF8).startswith(b"#INFOFILE1"):
            raise SimlogError(
                f'{origin}: this is not a CarMaker info file, which starts with "#INFOFILE1".',
                "Give the file as CarMaker saved it, in UTF-8 and with its first line.",
            )
        if data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") > MAX_LINES:
            raise SimlogError(f"{origin}: over {MAX_LINES:,} lines.", "Is it the right file?")
        self.origin = origin
        self._chunks: list[list[bytes]] = []
        self._entries: dict[str, list[bytes]] = {}
        lines = data.splitlines(keepends=True)
        self._newline = lines[0][len(lines[0].rstrip(b"\r\n")) :] or b"\n"
        block = None
        for line in lines:
            if block is not None and line.startswith(b"\t"):
                block.append(line)
                continue
            self._chunks.append(chunk := [line])
            match = _ENTRY.match(line.lstrip(b" ")) if len(self._chunks) > 1 else None
            block = chunk if match and match[2] == b":" else None
            if match:
                self._entries[_text(match[1].strip(b'"'))] = chunk

    @classmethod
    def read(cls, path: str | Path) -> "InfoFile":
        return cls(read_bytes(Path(path), MAX_BYTES), path)

    def __bytes__(self) -> bytes:
        return b"".join(line for chunk in self._chunks for line in chunk)

    def copy(self) -> "InfoFile":
        duplicate = InfoFile(origin=self.origin)
        copies = {id(chunk): chunk.copy() for chunk in self._chunks}
        duplicate._chunks, duplicate._newline = list(copies.values()), self._newline
        duplicate._entries = {key: copies[id(chunk)] for key, chunk in self._entries.items()}
        return duplicate

    def keys_containing(self, text: str) -> list[str]:
        """The keys of the entries in which `text` occurs."""
        wanted = text.encode()
        return [key for key, lines in self._entries.items() if wanted in b"".join(lines)]

    def text(self, key: str, default: str = "") -> str:
        """An entry as one string, with a block's lines joined by newlines."""
        value = self.get(key, default)
        return value if isinstance(value, str) else "\n".join(value)

    def __getitem__(self, key: str) -> Value:
        first, *block = self._entries[key]
        match = _ENTRY.match(first.lstrip(b" "))
        assert match is not None
        if match[2] == b":":
            return [_text(line[1:].rstrip(b"\r\n")) for line in block]
        return _text(match.string[match.end() :].strip())

    def __setitem__(self, key: str, value: Value) -> None:
        self.insert(key, value)

    def insert(self, key: str, value: Value, after: str | None = None) -> None:
        """Change an entry in its place. A new one goes below `after`, or else at the end."""
        if key in self._entries:
            if self[key] != (value if isinstance(value, str) else list(value)):
                self._entries[key][:] = self._lines(key, value)
            return
        lines = self._lines(key, value)
        above = self._entries.get(after or "") or next(filter(None, reversed(self._chunks)))
        if not above[-1].endswith((b"\n", b"\r")):
            above[-1] += self._newline
        places = range(len(self._chunks), 0, -1)
        self._chunks.insert(next(at for at in places if self._chunks[at - 1] is above), lines)
        self._entries[key] = lines

    def __delitem__(self, key: str) -> None:
        self._entries.pop(key).clear()

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def _lines(self, key: str, value: Value) -> list[bytes]:
        name = key if _PLAIN_KEY.fullmatch(key) else f'"{key}"'
        if isinstance(value, str):
            lines = [f"{name} = {value}".rstrip()]
        else:
            lines = [f"{name}:", *(f"\t{line}" for line in value)]
        if '"' in key or any("\n" in line or "\r" in line for line in lines):
            raise SimlogError(
                f"{self.origin}: {key!r} cannot be set to {value!r:.80}.",
                "Remove the line break, or the quote in the key.",
            )
        return [line.encode() + self._newline for line in lines]


def _text(data: bytes) -> str:
    # Older versions write dates and comments in the system's code page, which no file names.
    return data.decode(errors="replace")
