"""How a text file's lines divide into cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from simlog.schemas.errors import SimlogError

SEPARATORS = ("\t", ";", "|", ",", " ")
_TAIL_LINES = 20  # The last lines of the sample are the likeliest to be data.


@dataclass(frozen=True)
class Dialect:
    separator: str
    """A space stands for any run of blanks."""
    wrapped: bool = False
    """Lines are quoted whole, as a spreadsheet saves a file that it could not divide."""

    def rows(self, lines: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
        """Each row's cells, and how many lines have been read by its end."""
        if self.separator == " ":
            lines = [line.replace("\t", " ").strip() for line in lines]
        reader = self._reader(map(self._close_quote, lines, [*lines[1:], ""]))
        try:
            for row in reader:
                if self.wrapped and row and not any(row[1:]):
                    row = next(self._reader([row[0].replace("\n", " ")]), [])
                yield reader.line_num, [cell.strip() for cell in row]
        except csv.Error as error:
            raise SimlogError(
                f"the text cannot be divided into cells: {error}.", "Look for an unclosed quote."
            ) from None

    def _close_quote(self, line: str, following: str) -> str:
        """A quote that is never closed must not swallow the rows below it."""
        if line.count('"') % 2 == 0 or not following[:1].isdigit():
            return line
        before = line[: line.rindex('"')].rstrip(" ")
        fields = before.count(self.separator)
        opens = before.endswith(self.separator) and following.count(self.separator) >= fields
        return line.rstrip("\r\n") + '"' if opens else line

    def _reader(self, lines: Iterable[str]) -> "csv._reader":  # type: ignore[name-defined]
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True)


SINGLE_COLUMN = Dialect("\t")
"""For lines with no tab, each of which is then one cell."""


def candidates(lines: Sequence[str]) -> list[Dialect]:
    """The dialects that these lines could be in, least ambiguous separator first."""
    tail = [line for line in lines[-_TAIL_LINES:] if line.strip()]
    found = []
    for separator in SEPARATORS:
        if any(separator in line.strip("\r\n ") for line in tail):
            quoted_line = re.compile(rf'"(?:[^"]|"")*"{re.escape(separator)}*\s*')
            wrapped = sum(bool(quoted_line.fullmatch(line)) for line in tail) > len(tail) / 2
            found.append(Dialect(separator))
            if wrapped:
                found.append(Dialect(separator, wrapped=True))
    return found if any(dialect.separator == "\t" for dialect in found) else [*found, SINGLE_COLUMN]


def split_lines(block: bytes, limit: int | None = None) -> list[str]:
    return list(islice(io.TextIOWrapper(io.BytesIO(block), "utf-8", "replace", newline=""), limit))
