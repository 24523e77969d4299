"""Reading a track from a CSV file of its centre line."""

import csv
import io
import re
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from simlog.scenarios.tracks import Floats, Track
from simlog.schemas import units
from simlog.schemas.errors import SimlogError
from simlog.schemas.userfiles import read_text

_Rows = list[tuple[int, list[str]]]  # Each with its line number.
_Points = NDArray[np.complex128]

_NAMES = {
    "x": r"(?:pos(?:ition)?[ _.]?)?x|east(?:ing)?",
    "y": r"(?:pos(?:ition)?[ _.]?)?y|north(?:ing)?",
    "width": r"(?:track[ _])?width",
    "left": r"w_tr_left",
    "right": r"w_tr_right",
}
_UNIT = r"(?:\s*[\[(](?P<bracketed>.*)[\])]|(?:[ _/]+|\s+in\s+)(?P<bare>m|km|cm|mm|ft|yd|mi))?"
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "'": None, "\N{RIGHT SINGLE QUOTATION MARK}": None})
_SMOOTHING = 2.0  # The Gaussian that takes measuring noise out of the curvature, m.
_HEADER = "Head two columns x and y, in metres."


def read_centre_line(path: Path) -> Track:
    """The track through a file's points. It is a circuit if the last point is near the first."""
    text = read_text(path)
    try:
        return _track(text)
    except SimlogError as error:
        raise SimlogError(f"{path}: {error.problem}", error.remedy) from None


@lru_cache(maxsize=8)
def _track(text: str) -> Track:
    lines, columns = _table(_rows(text))
    points = columns["x"] + 1j * columns["y"]
    moved = np.r_[True, np.abs(np.diff(points)) > 1e-9]
    points, lines = points[moved], lines[moved]
    if len(points) < 2:
        raise SimlogError("a centre line needs at least two different points.")
    steps = np.abs(np.diff(points))
    gap = abs(points[-1] - points[0])
    closed = bool(len(points) > 3 and gap <= max(1.5 * steps.max(), min(5.0, steps.sum() / 20)))
    if closed and gap < 0.2 * steps[-1]:
        points = points[:-1]

    width = 12.0
    if "width" in columns or {"left", "right"} <= set(columns):
        widths = columns["width"] if "width" in columns else columns["left"] + columns["right"]
        width = float(np.median(widths))
        if not 2 <= width <= 200:
            raise SimlogError(f"the road is {width:g} m wide.", "Give a width of 2 to 200 m.")

    rough = Track.through(points.real, points.imag, closed=closed)  # This checks the length.
    line = _spline(points, closed, rough.length)
    line = _smoothed(Track.through(line.real, line.imag, closed=closed))
    track = Track.through(line.real, line.imag, closed=closed, width=width)
    sharpest = int(np.abs(track.curvature).argmax())
    if abs(track.curvature[sharpest]) > 0.5:
        near = lines[np.abs(points - complex(track.x[sharpest], track.y[sharpest])).argmin()]
        raise SimlogError(
            f"near line {near}, the line turns back more sharply than any car can.",
            "List the points of one lap in driving order, in metres, and check that row.",
        )
    return track


def _rows(text: str) -> _Rows:
    lines = io.StringIO(re.sub(r"(?m)^ +| +(?=\r?$)", "", text), newline=None).readlines()
    # The dialect is that of the rows of numbers, whatever stands above or below them.
    numeric = [line for line in lines if re.search(r"\d.+\d", line) and line[0] != "#"]
    sample = "".join(numeric[len(numeric) // 2 :][:30][:-1] or numeric[-1:])
    sniffer = csv.Sniffer()
    sniffer.preferred = [";", "\t", "|", ",", " "]  # A comma beside a semicolon is a decimal.
    try:
        dialect = sniffer.sniff(re.sub(" +", " ", sample[:4000]), "".join(sniffer.preferred))
        reader = csv.reader(
            (line.lstrip("# ") if not re.match(r"#\W*\d", line) else "" for line in lines),
            delimiter=dialect.delimiter,
            skipinitialspace=True,
        )
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:
        raise SimlogError("no table of numbers was found.", _HEADER) from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _table(rows: _Rows) -> tuple[NDArray[np.int64], dict[str, Floats]]:
    """The line number of each point, and the known columns in metres."""
    found: dict[str, tuple[int, str | None]] = {}
    for index, (_, cells) in enumerate(rows[:100]):
        if {"x", "y"} <= set(found := _header(cells)):
            header, rows = cells, rows[index + 1 :]
            rows = [row for row in rows if row[1] != header]
            break
    else:
        first = [cell for cell in rows[0][1] if cell] if rows else []
        if len(first) != 2 or not all(map(_is_number, first)):
            raise SimlogError("no columns x and y were found.", _HEADER)
        x, y = (index for index, cell in enumerate(rows[0][1]) if cell)
        found = {"x": (x, None), "y": (y, None)}

    def cell(cells: list[str], name: str) -> str:
        return cells[found[name][0]] if found[name][0] < len(cells) else ""

    def is_text(cells: list[str]) -> bool:
        return not _is_number(cell(cells, "x")) and not _is_number(cell(cells, "y"))

    if rows and is_text(below := rows[0][1]) and cell(below, "x") and cell(below, "y"):
        found = {  # A row of units.
            name: (place, cell(below, name).strip("[]()- ") or unit)
            for name, (place, unit) in found.items()
        }
    # Notes and totals are not points. A row with only one coordinate is an error, below.
    rows = [
        (line, cells)
        for line, cells in rows
        if not is_text(cells) and not re.match(r"(?i)total|sum|mean|average", cells[0])
    ]
    columns = {}
    for name, (_, unit) in found.items():
        try:
            scale = units.factor(unit, "m")
        except ValueError as error:
            raise SimlogError(f"column {name}: {error}", _HEADER) from None
        columns[name] = scale * _numbers(name, [(line, cell(cells, name)) for line, cells in rows])
    return np.array([line for line, _ in rows], np.int64), columns


def _header(cells: list[str]) -> dict[str, tuple[int, str | None]]:
    found: dict[str, tuple[int, str | None]] = {}
    for place, cell in enumerate(cells):
        for name, pattern in _NAMES.items():
            if match := re.fullmatch(f"(?:{pattern}){_UNIT}", cell, re.IGNORECASE):
                if name in found:
                    raise SimlogError(f"two columns are named {name}.", "Rename or remove one.")
                found[name] = place, match["bracketed"] or match["bare"]
    return found


def _bare(cell: str) -> str:
    return "".join(cell.translate(_SIGNS).split())


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(_bare(cell)) is not None


def _numbers(name: str, cells: list[tuple[int, str]]) -> Floats:
    texts = [_bare(text) for _, text in cells]
    # Digits are grouped in threes, so a last mark before any other count is the decimal one.
    marks = {match[1] for text in texts if (match := re.search(r"([.,])(?!\d{3}$)[^.,]*$", text))}
    both = next((text for text in texts if "," in text and "." in text), "")
    if both:
        marks = {max(",.", key=both.rfind)}
    grouping = {",": ".", ".": ","}[marks.pop()] if len(marks) == 1 else ""
    values = np.empty(len(texts))
    for index, text in enumerate(texts):
        ungrouped = re.sub(rf"\{grouping}(?=\d{{3}}\b)", "", text) if grouping else text
        try:
            values[index] = float(ungrouped.replace(",", "."))
        except ValueError:
            values[index] = np.nan
    if len(wrong := np.flatnonzero(~(np.abs(values) < 1e12))):
        line, text = cells[wrong[0]]
        raise SimlogError(
            f'line {line}: {name} is "{text[:40]}", which is not a distance.',
            "Mend that row, or remove it.",
        )
    return values


def _spline(points: _Points, closed: bool, length: float) -> _Points:
    """Close points on a cubic curve through the given ones, which may be far apart."""
    knots = np.append(points, points[:1]) if closed else points
    # A step far longer than the usual one is a straight given by its ends, which a curve would bow.
    steps = np.abs(np.diff(knots))
    usual = max(float(np.median(steps)), 1.0)
    counts = np.where(steps > 3 * usual, steps // usual, 1)
    places = np.r_[0.0, np.cumsum(counts)]
    knots = np.interp(np.arange(places[-1] + 1), places, knots)
    along = np.r_[0.0, np.cumsum(np.abs(np.diff(knots)))]
    curve = CubicSpline(along, knots, bc_type="periodic" if closed else "natural")
    return np.asarray(curve(np.linspace(0, along[-1], round(8 * length))), complex)


def _smoothed(track: Track) -> _Points:
    reach = round(4 * _SMOOTHING / track.spacing)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) * track.spacing / _SMOOTHING) ** 2)

    def blur(line: _Points) -> _Points:
        if track.closed:
            line = np.pad(line, reach, "wrap")
        else:
            line = np.pad(line, reach, "reflect", reflect_type="odd")
        return np.convolve(line, bell / bell.sum(), "valid").astype(complex)

    # Blurring pulls corners inwards. Adding back the blur of what it removed undoes that.
    line = track.x + 1j * track.y
    once = blur(line)
    return once + blur(line - once)
