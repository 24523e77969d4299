"""The mapping entries and lines that fix a fault."""

import json
import math
from typing import Any

from simlog.logger.check.diagnosis.faults import Entries, OtherUnit, other_units
from simlog.logger.check.validation.grid import Change
from simlog.schemas import units
from simlog.schemas.channels import CHANNELS
from simlog.schemas.mapping import ChannelSource


def fixed_entry(change: Change, entries: Entries, whole_entries: bool = False) -> ChannelSource:
    """A channel's entry with `change` applied. `whole_entries` is as in `Fault`."""
    name, source, gain, shift_s = change
    entry = entries[name]
    if source != name and not whole_entries:
        fields = ("source", "others", "combine", "absent")
        return entry.model_copy(update={key: getattr(entries[source], key) for key in fields})
    if source != name:
        entry = entries[source].model_copy(update={"gravity": entry.gravity})
    keys: dict[str, Any] = {"shift_s": round(entry.shift_s + shift_s, 3)}
    keys |= {"sign": entry.sign * (1 if gain > 0 else -1), "offset": entry.offset * gain + 0.0}
    if abs(gain) != 1:
        si = CHANNELS[name].unit
        factor = abs(gain) * units.factor(entry.unit, si)
        candidates = (OtherUnit(si, 1.0, si), *other_units(name))
        if matching := [unit for unit in candidates if math.isclose(unit.in_si, factor)]:
            keys["unit"] = matching[0].symbol
        else:
            keys["scale"] = float(f"{entry.scale * abs(gain):.6g}")
    return entry.model_copy(update=keys)


def fix_lines(stored: Entries, fixed: Entries) -> str:
    """The lines of a mapping file that override the `stored` entries to give the `fixed` ones."""
    lines = []
    for name, entry in fixed.items():
        old, new = stored[name].model_dump(by_alias=True), entry.model_dump(by_alias=True)
        if (new["from"], new["with"]) != (old["from"], old["with"]):
            keys = entry.model_dump(by_alias=True, exclude_defaults=True)
        else:
            keys = {key: value for key, value in new.items() if value != old[key]}
        lines.append(f"{name} = {_toml(keys)}")
    return "\n".join(lines)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
