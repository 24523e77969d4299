"""The mapping entries that fix a fault, and reading a run under them."""

import math
from dataclasses import replace
from functools import cached_property

from pydantic import ValidationError

from simlog.logger.check.diagnosis.faults import Entries, Fault, OtherUnit, Override, other_units
from simlog.logger.check.validation.grid import Change, ChannelGrid, build_grid
from simlog.logger.check.validation.values import check_values
from simlog.logger.signals.clocks import choose_clock
from simlog.logger.signals.fields import bindings, unit_of
from simlog.logger.signals.mapping_validation import validate_mapping
from simlog.logger.signals.windows import Window
from simlog.logger.store.reader import RunReader
from simlog.schemas import units
from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import SimlogError
from simlog.schemas.mapping import ChannelSource, Mapping
from simlog.schemas.userfiles import toml_key, toml_value

_FIELD_KEYS = ("source", "others", "combine", "absent", "only", "time", "no_value", "values")


def with_mapping(reader: RunReader, mapping: Mapping) -> RunReader:
    """A view of a run under another mapping, resolved as `simlog map` would."""
    other = reader.copy()
    other.manifest = reader.manifest.model_copy(update={"mapping": mapping})
    validate_mapping(other, strict=True)
    other.manifest.time = choose_clock(other)
    return other


class MappedRun:
    """A run's mapping, and what its channels would be under another."""

    def __init__(self, window: Window) -> None:
        self.window, self.reader = window, window.reader
        self.mapping = self.reader.manifest.mapping
        self.entries: Entries = {n: entry for n, entry in self.mapping.channels.items() if entry}

    @cached_property
    def stated_units(self) -> dict[str, str]:
        """The units that the file states, for the channels that are read in them."""
        stated = (
            (b, unit_of(self.reader, b.stream, b.fields[0].column)) for b in bindings(self.reader)
        )
        return {
            b.name: u for b, u in stated if u and b.entry.unit in (None, u) and b.entry.scale == 1
        }

    def undone(self, fault: Fault, grid: ChannelGrid) -> ChannelGrid | None:
        return self.read(fault.override, grid) if fault.override else grid.changed(fault.changes)

    def read(self, override: Override, grid: ChannelGrid) -> ChannelGrid | None:
        """`grid` with the channels that `override` affects read again. None if it does not fit."""
        try:
            mapping = self.mapping.overridden_by(Mapping.model_validate(override))
            names = set(override.get("channels", ())).union(
                *(s.channels for s in mapping.sensors.values())
            )
            names |= {name for name, entry in self.entries.items() if entry.axes == "world"}
            window = replace(self.window, reader=with_mapping(self.reader, mapping))
            series = window.read(names).measured
        except (SimlogError, ValidationError):  # A fix may overflow an offset.
            return None
        checks = {name: check_values(name, series[name]) for name in names & series.keys()}
        new = build_grid(checks, mapping.with_gravity, grid.moments)
        return replace(grid, values=grid.values | new.values, with_gravity=new.with_gravity)

    def override(self, faults: list[Fault]) -> Override:
        """The keys that undo these faults, and change nothing else."""
        entries, override = dict(self.entries), Override()
        for fault in faults:
            override |= fault.override or {}
            entries |= {c.channel: _fixed(c, entries, fault.whole_entries) for c in fault.changes}
        for name, entry in entries.items():
            old, new = (e.model_dump(by_alias=True) for e in (self.entries[name], entry))
            keys = {key: value for key, value in new.items() if value != old[key]}
            if "from" in keys or "with" in keys:
                keys = entry.model_dump(by_alias=True, exclude_defaults=True)
            if keys:
                override["channels"] = override.get("channels", {}) | {name: keys}
        return override


def _fixed(change: Change, entries: Entries, whole_entries: bool) -> ChannelSource:
    """A channel's entry with `change` applied. `whole_entries` is as in `Fault`."""
    name, source, gain, shift_s, toggle = change
    entry = entries[name]
    if source != name and not whole_entries:
        keys = {key: getattr(entries[source], key) for key in _FIELD_KEYS}
        return entry.model_copy(update=keys | {"unit": entry.unit or CHANNELS[name].unit})
    if source != name:
        return entries[source].model_copy(update={"gravity": entry.gravity})
    keys = {"shift_s": round(entry.shift_s + shift_s, 3)} if shift_s else {}
    keys |= {"sign": entry.sign * (1 if gain > 0 else -1), "offset": entry.offset * gain + 0.0}
    if toggle:
        keys[toggle] = not getattr(entry, toggle)
    if abs(gain) != 1:
        si = CHANNELS[name].unit
        factor = abs(gain) * units.factor(entry.unit, si)
        candidates = (OtherUnit(si, 1.0, si), *other_units(name))
        if matching := [unit for unit in candidates if math.isclose(unit.in_si, factor)]:
            keys["unit"] = matching[0].symbol
        else:
            keys |= {"scale": float(f"{entry.scale * abs(gain):.6g}"), "unit": entry.unit or si}
    return entry.model_copy(update=keys)


def fix_lines(override: Override) -> str:
    """An override as TOML that follows the line `[channels]`."""
    lines = [f"{name} = {toml_value(keys)}" for name, keys in override.get("channels", {}).items()]
    for name, keys in override.get("sensors", {}).items():
        lines += [
            f"[sensors.{toml_key(name)}]",
            *(f"{key} = {toml_value(v)}" for key, v in keys.items()),
        ]
    return "\n".join(lines)
