"""Reading a track from a CSV file of its centre line."""

import re
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from simlog.logger.importers.tables.columns import TEXT
from simlog.logger.importers.tables.conversion import TableColumn
from simlog.logger.importers.tables.delimited import DelimitedFile
from simlog.logger.importers.tables.detection import NoTableError
from simlog.scenarios.tracks.track import Floats, Track
from simlog.schemas import units
from simlog.schemas.errors import SimlogError
from simlog.schemas.headers import split_header
from simlog.schemas.userfiles import read_bytes

_Points = NDArray[np.complex128]

_NAMES = {
    "x": r"(?:pos(?:ition)?[ _.]?)?x|east(?:ing)?",
    "y": r"(?:pos(?:ition)?[ _.]?)?y|north(?:ing)?",
    "width": r"(?:track[ _])?width",
    "left": r"w_tr_left",
    "right": r"w_tr_right",
}
_UNIT = r"(?:(?:[ _/]+|\s+in\s+)(?P<unit>m|km|cm|mm|ft|yd|mi))?"
_SMOOTHING_M = 2.0  # The sigma of the Gaussian that takes measurement noise out of the curvature
_DEFAULT_WIDTH_M, _MIN_WIDTH_M, _MAX_WIDTH_M = 12.0, 2, 200
_MAX_CURVATURE = 0.5  # 1/m
_MIN_STEP_M, _MAX_COORDINATE = 1e-9, 1e12
_SPLINE_POINTS_PER_M = 8
_HEADER_REMEDY = "Head two columns x and y, in metres."


def read_centre_line(path: Path) -> Track:
    """The track through a file's points. It is a circuit if the last point is near the first."""
    digest = xxhash.xxh3_128_digest(read_bytes(path))
    try:
        return _track(path, digest)
    except SimlogError as error:
        remedy = _HEADER_REMEDY if isinstance(error, NoTableError) else error.remedy
        raise SimlogError(f"{path}: {error.problem}", remedy) from None


@lru_cache(maxsize=8)
def _track(path: Path, digest: bytes) -> Track:
    """`digest` is only part of the cache's key, so that a changed file is read again."""
    columns = _columns(DelimitedFile(path))
    points = columns["x"] + 1j * columns["y"]
    distinct = np.flatnonzero(np.abs(np.diff(points, prepend=np.inf)) > _MIN_STEP_M)
    points = points[distinct]
    if len(points) < 2:
        raise SimlogError("a centre line needs at least two different points.", "Add some.")
    steps = np.abs(np.diff(points))
    gap = abs(points[-1] - points[0])
    # A circuit ends within about a step of its start, or within 5 m and 5% of its length.
    closed = bool(len(points) > 3 and gap <= max(1.5 * steps.max(), min(5.0, steps.sum() / 20)))
    if closed and gap < 0.2 * steps[-1]:  # The last point repeats the first.
        points = points[:-1]

    width = _DEFAULT_WIDTH_M
    if "width" in columns or {"left", "right"} <= set(columns):
        widths = columns["width"] if "width" in columns else columns["left"] + columns["right"]
        width = float(np.nanmedian(widths))
        if not _MIN_WIDTH_M <= width <= _MAX_WIDTH_M:
            remedy = f"Give a width of {_MIN_WIDTH_M} to {_MAX_WIDTH_M} m."
            raise SimlogError(f"the road is {width:g} m wide.", remedy)

    rough = Track.through(points.real, points.imag, closed=closed)  # This checks the length.
    line = _spline(points, closed, rough.length)
    line = _smoothed(Track.through(line.real, line.imag, closed=closed))
    track = Track.through(line.real, line.imag, closed=closed, width=width)
    sharpest = int(np.abs(track.curvature).argmax())
    if abs(track.curvature[sharpest]) > _MAX_CURVATURE:
        near = np.abs(points - complex(track.x[sharpest], track.y[sharpest])).argmin()
        raise SimlogError(
            f"near point {distinct[near] + 1}, the line turns back more sharply than any car can.",
            "List the points of one lap in driving order, in metres, and check that row.",
        )
    return track


def _columns(table: DelimitedFile) -> dict[str, Floats]:
    """The known columns, in metres."""
    frames = list(table.frames())
    if (revised := table.converter.revised()) is not None:
        table.converter = revised
        frames = list(table.frames())
    if table.long_rows:
        raise SimlogError("a row has more fields than the header.", "Correct it, or remove it.")
    if table.truncated:
        raise SimlogError("the last row is cut off.", "If it is whole, end it with a line break.")
    rows, columns = pl.concat(frames), {}
    for name, (column, unit) in _named_columns(table).items():
        if column.kind.ambiguous:
            raise SimlogError(
                f"{name} is {column.kind.example}, which may have decimals or grouped thousands.",
                "Save the numbers with another count of decimals than three, and no grouping.",
            )
        try:
            scale = units.factor(unit, "m")
        except ValueError as error:
            raise SimlogError(f"column {name}: {error}", _HEADER_REMEDY) from None
        values = rows[column.name].cast(pl.Float64, strict=False).to_numpy()
        optional = name not in ("x", "y") and column.kind != TEXT and not column.invalid
        if optional and np.isnan(values).all():
            continue
        usable = (np.abs(values) < _MAX_COORDINATE) | (np.isnan(values) & optional)
        if len(wrong := np.flatnonzero(~usable)):
            raise SimlogError(
                f"point {wrong[0] + 1}: {name} is empty or is not a distance.",
                "Correct that row, or remove it.",
            )
        columns[name] = scale * values
    return columns


def _named_columns(table: DelimitedFile) -> dict[str, tuple[TableColumn, str | None]]:
    """Each column that is named in `_NAMES`, with its unit."""
    columns = table.converter.columns
    if not table.layout.named and len(filled := [c for c in columns if c.valid]) == 2:
        return {"x": (filled[0], None), "y": (filled[1], None)}
    found = {}
    for column, unit in zip(columns, table.layout.units, strict=True):
        for name, pattern in _NAMES.items():
            if match := re.fullmatch(f"(?i:(?:{pattern}){_UNIT})", split_header(column.header)[0]):
                if name in found:
                    raise SimlogError(f"two columns are named {name}.", "Rename or remove one.")
                found[name] = column, unit or match["unit"]
    if not {"x", "y"} <= found.keys():
        raise SimlogError("no columns x and y were found.", _HEADER_REMEDY)
    return found


def _spline(points: _Points, closed: bool, length: float) -> _Points:
    """Densely spaced points on a cubic curve through the given ones, which may be far apart."""
    knots = np.append(points, points[:1]) if closed else points
    # A step far longer than the usual one is a straight given by its ends, which a curve would bow.
    steps = np.abs(np.diff(knots))
    usual = max(float(np.median(steps)), 1.0)
    counts = np.where(steps > 3 * usual, steps // usual, 1)
    places = np.r_[0.0, np.cumsum(counts)]
    knots = np.interp(np.arange(places[-1] + 1), places, knots)
    along = np.r_[0.0, np.cumsum(np.abs(np.diff(knots)))]
    curve = CubicSpline(along, knots, bc_type="periodic" if closed else "natural")
    distances = np.linspace(0, along[-1], round(_SPLINE_POINTS_PER_M * length))
    return np.asarray(curve(distances), complex)


def _smoothed(track: Track) -> _Points:
    radius = round(4 * _SMOOTHING_M / track.spacing)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) * track.spacing / _SMOOTHING_M) ** 2)

    def blur(line: _Points) -> _Points:
        if track.closed:
            line = np.pad(line, radius, "wrap")
        else:
            line = np.pad(line, radius, "reflect", reflect_type="odd")
        return np.convolve(line, kernel / kernel.sum(), "valid").astype(complex)

    # Blurring pulls corners inwards. Adding the blurred residual (Tukey's twicing) undoes that.
    line = track.x + 1j * track.y
    once = blur(line)
    return once + blur(line - once)
