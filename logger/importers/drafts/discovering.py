"""Candidates among the columns whose names say nothing, found by their values."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from simlog.logger.check.diagnosis.fixes import with_mapping
from simlog.logger.check.groups import HEADINGS
from simlog.logger.check.validation.grid import ChannelGrid, averaged, slope
from simlog.logger.check.validation.motion import Motion
from simlog.logger.importers.drafts.columns import Candidate, with_fitting_unit
from simlog.logger.importers.drafts.sample import cells_of
from simlog.logger.signals.cells import Floats
from simlog.logger.signals.series import read_signals
from simlog.logger.store.reader import RunReader
from simlog.schemas.mapping import ChannelSource, Mapping

_AVERAGED_S, _MIN_CELLS = 2.0, 50
_MIN_CORRELATION, _MAX_FOR_A_CHANNEL = 0.8, 2
_LARGEST_DEG, _EXTENT_DEG = (90, 180), (2e-4, 1.0)  # A drive of 20 m to 100 km
_MIN_SIZE_RATIO = 100  # Of a coordinate to its extent
_MAX_STEP_SHARE = 0.02  # Of a coordinate's extent, for all but a few of its steps
_STEP_QUANTILE = 0.99
_CHORD_ROWS, _MAX_CHORDS, _PATH_CORRELATION = 10, 1000, 0.95
_MIN_BREADTH = 0.2  # Of the steps along one axis, to those along the other
_TURN_CORRELATION = 0.5  # The least of a lateral acceleration with the rate of turn
_ANY_CHANNEL = "x"


def coordinates(reader: RunReader, unnamed: list[Candidate]) -> list[Candidate]:
    """Two neighbours that move smoothly within a small part of the Earth, the latitude first."""
    sizes = [_size_as_coordinate(cells_of(reader, c.stream, c.columns[0])) for c in unnamed]
    for pair in pairwise(zip(sizes, unnamed, strict=True)):
        ordered = pair if pair[0][0] <= _LARGEST_DEG[0] else pair[::-1]
        (latitude, north), (longitude, east) = ordered
        if latitude <= _LARGEST_DEG[0] and longitude <= _LARGEST_DEG[1]:
            found = replace(north, channel="latitude"), replace(east, channel="longitude")
            return [replace(c, doubt=0.0, needs_support=False, by_range=True) for c in found]
    return []


def _size_as_coordinate(cells: Floats) -> float:
    """Infinite for values that are no coordinate in degrees. Rows with no fix often hold 0."""
    values = cells[~np.isnan(cells) & (cells != 0)]
    if len(values) < _MIN_CELLS:
        return math.inf
    size, extent = float(np.abs(values).max()), np.ptp(values)
    if not _EXTENT_DEG[0] < extent < min(_EXTENT_DEG[1], size / _MIN_SIZE_RATIO):
        return math.inf
    smooth = np.quantile(np.abs(np.diff(values)), _STEP_QUANTILE) < _MAX_STEP_SHARE * extent
    return size if smooth else math.inf


def plane(reader: RunReader, unnamed: list[Candidate]) -> list[Candidate]:
    """Two neighbours whose steps are as long as a third column, the speed, says."""
    stretches = {c: _stretches(cells_of(reader, c.stream, c.columns[0])) for c in unnamed}
    for x, y in pairwise(unnamed):
        if x.stream != y.stream or len(stretches[x]) < _MIN_CELLS:
            continue
        east, north = (stretches[c][:, -1] - stretches[c][:, 0] for c in (x, y))
        spreads = np.nansum(np.abs([east, north]), axis=1)
        if spreads.min() <= _MIN_BREADTH * spreads.max():
            continue
        for speed in (c for c in unnamed if c.stream == x.stream and c not in (x, y)):
            way = np.abs(stretches[speed]).sum(axis=1)
            if _correlation(np.hypot(east, north), way) > _PATH_CORRELATION:
                found = replace(x, channel="x"), replace(y, channel="y")
                return [replace(c, doubt=0.0, needs_support=False, by_range=True) for c in found]
    return []


def _stretches(cells: Floats) -> Floats:
    """Short stretches from all over a column, one in each row."""
    starts = np.arange(0, len(cells) - _CHORD_ROWS, 1 + len(cells) // _MAX_CHORDS)
    return np.asarray(cells[starts[:, None] + np.arange(_CHORD_ROWS)])


def discovered(
    sample: RunReader, mapping: Mapping, grid: ChannelGrid, unnamed: list[Candidate]
) -> list[Candidate]:
    """For each channel that `grid` lacks, the columns with the shape that its others predict."""
    predicted = dict(_predictions(grid)) if grid.values else {}
    found: dict[str, list[tuple[float, Candidate]]] = {name: [] for name in predicted}
    for column in unnamed if predicted else ():
        times, values = _timed(sample, mapping, column)
        for name, (of_rate, expected) in predicted.items() if len(values) > 1 else ():
            if candidate := with_fitting_unit(replace(column, channel=name)):
                turn = 2 * math.pi if np.ptp(values) < 4 * math.pi else 360
                whole = np.unwrap(values, period=turn) if name in HEADINGS else values
                cells = np.interp(grid.moments.time, times, whole, np.nan, np.nan)
                likeness = _likeness(slope(cells) if of_rate else cells, expected)
                found[name] += [(likeness, candidate)] * (likeness > _MIN_CORRELATION)
    best = (sorted(pairs, key=lambda pair: -pair[0]) for pairs in found.values())
    return [candidate for pairs in best for _, candidate in pairs[:_MAX_FOR_A_CHANNEL]]


def ax_follows_turns(grid: ChannelGrid) -> bool:
    """Whether an x axis points sideways. With a speed, the check's relations show that."""
    car = Motion.of(grid)
    if car.vx_from or not (car.turn_from and car.names >= {"ax", "ay"}):
        return False
    along, across = (_likeness(grid[name], car.turn(grid)) for name in ("ax", "ay"))
    return along > max(_TURN_CORRELATION, 2 * across)


def _predictions(grid: ChannelGrid) -> Iterator[tuple[str, tuple[bool, Floats]]]:
    """Each missing channel, whether it is its rate that can be predicted, and the prediction."""
    car = Motion.of(grid)
    if not car.first("vx", "speed") and (car.vx_from or "ax" in car.names):
        yield "speed", (False, car.vx(grid)) if car.vx_from else (True, grid["ax"])
    if car.vx_from and "ax" not in car.names:
        yield "ax", (False, car.ax(grid))
    if car.vx_from and car.turn_from and "ay" not in car.names:
        yield "ay", (False, car.ay(grid))
    if car.turn_from or (car.vx_from and "ay" in car.names):
        if "yaw_rate" not in car.names:
            yield "yaw_rate", (False, car.turn(grid))
        if not car.first(*HEADINGS):  # Without a path, only its changes could be tested.
            yield from [("course", (True, car.turn(grid)))] * bool(car.paths)


def _timed(sample: RunReader, mapping: Mapping, column: Candidate) -> tuple[Floats, Floats]:
    entry = ChannelSource.model_validate(
        {"from": f"{column.stream}:{column.columns[0]}", "unit": "m"}
    )
    alone = mapping.model_copy(update={"channels": {_ANY_CHANNEL: entry}, "sensors": {}})
    series = read_signals(with_mapping(sample, alone), [_ANY_CHANNEL]).measured.get(_ANY_CHANNEL)
    if series is None:
        return np.zeros(0), np.zeros(0)
    known = series.known()
    return known.timeline.time.astype(np.float64), known.values


def _likeness(found: Floats, expected: Floats) -> float:
    """The size of the correlation, or NaN if there is too little to compare."""
    return abs(_correlation(averaged(found, _AVERAGED_S), averaged(expected, _AVERAGED_S)))


def _correlation(first: Floats, second: Floats) -> float:
    both = np.array([first, second])
    both = both[:, np.isfinite(both.sum(axis=0))]
    return float(np.corrcoef(both)[0, 1]) if both.shape[1] > _MIN_CELLS else math.nan
