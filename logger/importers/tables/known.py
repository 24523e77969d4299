"""Sources that simlog knows by their columns, and their mappings."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from simlog.logger.importers.carmaker.quantities import QUANTITIES, TIME, map_quantities
from simlog.schemas import units
from simlog.schemas.channels import CHANNELS, names_channel
from simlog.schemas.exports import GRAVITY
from simlog.schemas.headers import name_key, split_header
from simlog.schemas.mapping import CLOCKS, ChannelSource, Mapping, TimeSource, clock_column
from simlog.schemas.run import RunManifest
from simlog.schemas.userfiles import read_toml

Columns = dict[str, list[str]]
"""Each stream's columns."""


def converts(unit: str | None, target: str) -> bool:
    try:
        units.factor(unit, target)
    except ValueError:
        return False
    return True


def recognise(manifest: RunManifest, columns: Columns, user: Mapping | None) -> None:
    """Give a run of a known source its mapping. Any other is left as it is."""
    index: dict[str, tuple[str, str]] = {}
    for stream, names in columns.items():
        for name in names:
            index.setdefault(name_key(split_header(name)[0]), (stream, name))
    if len(columns) == 1 and _own_export(manifest, *next(iter(columns.items()))):
        return
    mapping = _carmaker(manifest, index)
    for source in () if mapping else _sources():
        if all(name_key(name) in index for name in source["has"]):
            manifest.details["recognised"] = source["name"]
            mapping = _listed(manifest, source, index)
            break
    if mapping is None:
        return
    manifest.simulated = True
    clocked = all({*map(clock_column, CLOCKS)} & {*names} for names in columns.values())
    if clocked:
        mapping.time = None
    if clocked or mapping.time or (user and (user.time or user.streams)):
        manifest.mapping = mapping


@cache
def _sources() -> list[dict[str, Any]]:
    return list(read_toml(Path(__file__).with_name("known.toml"), packaged=True).values())


def _listed(
    manifest: RunManifest, source: dict[str, Any], index: dict[str, tuple[str, str]]
) -> Mapping:
    mapping = Mapping.model_validate({"time": source["time"], "channels": source["channels"]})
    channels: dict[str, ChannelSource | None] = {}
    for name, entry in mapping.channels.items():
        assert entry is not None and entry.source is not None
        column, item = re.sub(r"\[\d\]$", "", entry.source), re.search(r"\[\d\]$|$", entry.source)
        if (place := index.get(name_key(column))) is None:
            continue
        unit = manifest.streams[place[0]].units.get(place[1], entry.unit)
        if converts(unit, CHANNELS[name].unit):
            spelt = f"{place[0]}:{place[1]}{item[0] if item else ''}"
            channels[name] = entry.model_copy(update={"source": spelt, "unit": unit})
    time = mapping.time
    assert time is not None
    if (place := index.get(name_key(time.source))) is None:
        return Mapping(channels=channels)
    unit = manifest.streams[place[0]].units.get(place[1], time.unit)
    return Mapping(time=TimeSource(source=place[1], unit=unit), channels=channels)


def _carmaker(manifest: RunManifest, index: dict[str, tuple[str, str]]) -> Mapping | None:
    """A text export. Without a line of units it is in SI, like the result it came from."""
    wanted = [name for names in QUANTITIES.values() for name in names]
    found = {name: index[name_key(name)] for name in (*wanted, TIME) if name_key(name) in index}
    if len(found.keys() - {TIME}) < 1 + (TIME not in found):
        return None
    stream = next(iter(found.values()))[0]
    stated = manifest.streams[stream].units
    spelt = {name: column for name, (at, column) in found.items() if at == stream}
    mapping, manifest.alternatives = map_quantities(
        {name: stated.get(column) for name, column in spelt.items()}, stream
    )
    manifest.details["recognised"] = "CarMaker"
    return mapping


def _own_export(manifest: RunManifest, stream: str, columns: Sequence[str]) -> bool:
    """What `simlog export` wrote. Parquet says how its columns were mapped."""

    about = manifest.streams[stream].details.pop("export", None)
    if isinstance(about, dict):
        simulated = about.get("simulated")
        manifest.simulated = simulated if isinstance(simulated, bool) else None
        try:
            manifest.mapping = Mapping.model_validate(about.get("mapping", {}))
        except ValueError:
            return False
        return bool(manifest.mapping.channels)
    named = {name.lower(): name for name in columns}
    channels = [name for name in CHANNELS if name in named and names_channel(name)]
    if not ({"t_ns", "episode"} <= named.keys() and channels) or "run_id" in named:
        return False
    manifest.details["recognised"] = "simlog"
    manifest.mapping = Mapping(
        time=TimeSource(source=named["t_ns"], unit="ns"),
        channels={
            name: ChannelSource(
                source=f"{stream}:{named[name]}", gravity=GRAVITY.get(name) in named
            )
            for name in channels
        },
    )
    return True
