"""Keeping the runs of one place in one local frame, also where the default origin changes.

A logs folder remembers the origin of each place at which one of its runs was driven, as the name
of an empty file. A run that would get another origin than its nearest neighbour takes that one.
"""

import math
from contextlib import ExitStack, suppress
from pathlib import Path

from simlog.logger.fs.locks import name_lock
from simlog.logger.signals.geodesy import Place, middle_of, origin_near
from simlog.logger.signals.series import derived_channels, read_fixes
from simlog.logger.store.reader import RunReader
from simlog.schemas.mapping import Origin

_FOLDER, _SHARED = ".origins", "shared_origin"
_SAME_PLACE_DEG = 0.1
_MAX_ROWS = 2_000_000  # Of a longer run, the first give its place.


def share_origin(reader: RunReader, logs: Path) -> None:
    """Set the mapping's origin where the default would not do. One that a user gave stays."""
    manifest, mapping = reader.manifest, reader.manifest.mapping
    if mapping.origin and mapping.origin.model_dump() == manifest.details.get(_SHARED):
        mapping.origin = None  # The position may have been mapped anew.
    manifest.details.pop(_SHARED, None)
    if mapping.origin or "x" not in derived_channels(mapping):
        return
    share = _MAX_ROWS / max(info.rows for info in manifest.streams.values())
    if (found := read_fixes(reader.head(share) if share < 1 else reader)) is None:
        return
    place = middle_of(*found[1:])
    origin = _origin_for(logs / _FOLDER, place)
    if origin != origin_near(place) or share < 1:
        mapping.origin, manifest.details[_SHARED] = origin, origin.model_dump()


def _origin_for(folder: Path, place: Place) -> Origin:
    """Of two processes that are first at a place, the second takes the origin of the first."""
    with ExitStack() as locks:
        with suppress(OSError):
            folder.mkdir(exist_ok=True)
            locks.enter_context(name_lock(folder, wait_s=60))
        origin = _nearest_origin(folder, place) or origin_near(place)
        name = f"{place[0]:.2f}_{place[1]:.2f}_{origin.latitude_deg:g}_{origin.longitude_deg:g}"
        with suppress(OSError):
            (folder / name).touch()
    return origin


def _nearest_origin(folder: Path, place: Place) -> Origin | None:
    near = []
    for name in (path.name for path in folder.glob("*")):
        with suppress(ValueError):
            north, east, latitude, longitude = map(float, name.split("_"))
            apart = math.hypot(north - place[0], math.remainder(east - place[1], 360))
            if apart < _SAME_PLACE_DEG:
                near.append((apart, name, Origin(latitude_deg=latitude, longitude_deg=longitude)))
    return min(near)[2] if near else None
