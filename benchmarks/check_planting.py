"""Planting faults in a correct run, and judging what the check makes of each.

The run's channels are stored again in SI, beside a column for each faulty version. So the check
reads each fault from data, and the mapping gives it no hint.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tomli

import simlog
from simlog.logger.check.diagnosis.fixes import with_mapping
from simlog.logger.check.groups import STEERING_ANGLES, WHEELS
from simlog.logger.check.runs import check_mapping
from simlog.logger.signals.series import read_signals
from simlog.logger.signals.timeline import Series
from simlog.schemas.channels import ACCELERATIONS, CHANNELS, STANDARD_GRAVITY
from simlog.schemas.mapping import RATES, Mapping, rotation

ANGLES = ["roll", "pitch", "yaw", "course", "sideslip", *RATES, *STEERING_ANGLES]
UNITS = {
    **dict.fromkeys(ANGLES, (180 / math.pi,)),
    **dict.fromkeys(("ax", "ay"), (1 / STANDARD_GRAVITY, STANDARD_GRAVITY)),
    **dict.fromkeys(("vx", "vy", "speed"), (3.6, 1 / 0.44704)),
    **dict.fromkeys(WHEELS, (30 / math.pi,)),
}
SWAPS = [
    *(("ax", "ay"), ("vx", "vy"), ("x", "y"), ("roll", "pitch"), ("roll", "yaw")),
    *(("roll_rate", "pitch_rate"), ("roll_rate", "yaw_rate"), ("pitch_rate", "yaw_rate")),
    *(("ay", "yaw_rate"), STEERING_ANGLES),
]
DELAYED = ["ax", "ay", "vx", "speed", "yaw", "yaw_rate", "roll", "roll_rate", "sideslip"]
DELAYED += STEERING_ANGLES
IN_PART = ["ax", "ay", "vx", "speed", "yaw_rate", *STEERING_ANGLES]
KINDS = ("sign", "unit", "swap", "delay", "mounting", "part")
CODES = {"mounting": ("mounting", "sign", "swap"), "part": ("sign", "unit")}
NAMED = ("error", "warning", "one of two")
OUTCOMES = (*NAMED, "other cause", "unchecked", "missed", "wrong channel")
RIGHT_FIX = 0.3
"""A right fix leaves at most this share of the planted error."""
MASKED_SHARE = 0.9
"""A fault in part of a run counts as an error if datasets leave out this much of it."""
NOISE = {
    **dict.fromkeys(("ax", "ay", "az"), (0.1, 0.05)),
    **dict.fromkeys(("roll_rate", "pitch_rate", "yaw_rate"), (0.003, 0.002)),
    **dict.fromkeys(("vx", "vy", "speed"), (0.03, 0.01)),
    **dict.fromkeys(("roll", "pitch", "yaw", "sideslip"), (0.0005, 0.001)),
    **dict.fromkeys(WHEELS, (0.05, 0.0)),
    "steering_wheel_angle": (0.002, 0.01),
}
"""The standard deviations of each sample's noise and of a run's bias, in a good sensor."""
SMOOTHED_S = 0.5
_ALONG = {"vx", "speed", "x", "latitude", *WHEELS}
_TURN = {"ay", "yaw_rate", "yaw", "course", "x", "latitude", *STEERING_ANGLES}
WITNESSES = {
    "ax": _ALONG,
    **dict.fromkeys(("vx", "speed"), _ALONG | {"ax"}),
    **dict.fromkeys(_TURN - {"x", "latitude"}, _TURN),
}
"""What measures the same motion as a channel. Any channel may witness those that are not listed."""


class Plant(NamedTuple):
    kind: str
    label: str
    series: dict[str, Series]
    """The faulty channels."""
    bad: np.ndarray | None = None
    """The faulty rows, if they are not all."""


def scaled(series, gain):
    return Series(series.timeline, series.values * gain)


def draw(kind, series, rng):
    """One fault in a channel drawn evenly from those that vary. None if the run has none."""
    varying = [name for name, s in series.items() if np.nanmax(s.values) > np.nanmin(s.values)]
    if kind == "mounting":
        return _turned(series, varying, rng)
    if kind == "swap":
        if not (pairs := [pair for pair in SWAPS if {*pair} <= {*varying}]):
            return None
        one, other = rng.choice(pairs)
        return Plant(kind, f"{one}<>{other}", {one: series[other], other: series[one]})
    names = {"sign": [*UNITS, "y"], "unit": UNITS, "delay": DELAYED, "part": IN_PART}[kind]
    if not (names := [name for name in names if name in varying]):
        return None
    own = series[name := rng.choice(names)]
    if kind == "delay":
        seconds = rng.uniform(0.2, 1.0)
        return Plant(kind, f"{name} {seconds:.2f} s", {name: own.shifted(round(seconds * 1e9))})
    is_sign = kind == "sign" or (kind == "part" and rng.random() < 0.5)
    if kind == "sign" and name == "course":  # It turns the wrong way because it is a compass's.
        return Plant(kind, "compass", {name: Series(own.timeline, math.pi / 2 - own.values)})
    gain = -1 if is_sign else rng.choice(UNITS[name])
    if kind != "part":
        return Plant(kind, f"{name} x {gain:.3g}", {name: scaled(own, gain)})
    share = rng.uniform(0.15, 0.5)
    elapsed = np.append(0, own.timeline.steps.clip(0).cumsum())
    bad = elapsed >= (1 - share) * elapsed[-1]
    label = f"{name} x {gain:.3g} in the last {share:.0%}"
    return Plant(kind, label, {name: scaled(own, np.where(bad, gain, 1))}, bad)


def _turned(series, varying, rng):
    """An IMU on its side, across the car, or in a holder."""
    triples = [t for t in (ACCELERATIONS, RATES) if {*t} <= {*varying}]
    if ACCELERATIONS not in triples:
        return None
    holder = rng.randint(-20, 20), rng.randint(20, 80), rng.randint(-180, 180)
    degrees = rng.choice([(90, 0, 0), (0, 0, 90), (180, 0, 90), holder, holder, holder])
    turned = {}
    for triple in triples:
        line = series[triple[0]].timeline
        values = [np.interp(line.time, series[n].timeline.time, series[n].values) for n in triple]
        rows = rotation(*np.radians(degrees)).T @ values
        turned |= {name: Series(line, row) for name, row in zip(triple, rows, strict=True)}
    return Plant("mounting", str(degrees), turned)


class Copy:
    """A stored run with correct `series`, and the columns of `plants`."""

    def __init__(self, series, with_gravity, plants, logs):
        self.series, self.with_gravity, self.sources = series, with_gravity, {}
        streams = {}
        for number, channels in enumerate((series, *(plant.series for plant in plants))):
            for name, own in channels.items():
                line, column = own.timeline, f"c{number}_{name}"
                new = f"s{len(streams)}", {"t_sim_ns": line.time}
                stream, columns = streams.setdefault(id(line), new)
                columns[column] = own.values
                self.sources[id(own)] = f"{stream}:{column}"
        with simlog.Recorder(logs) as recorder:
            for stream, columns in streams.values():
                recorder.write(stream, pa.table(columns))
        self.reader = recorder.run.reader

    def mapping(self, series):
        entries = {name: {"from": self.sources[id(own)]} for name, own in series.items()}
        for name in entries.keys() & self.with_gravity:
            entries[name]["gravity"] = True
        for name in entries.keys() & {"latitude", "longitude"}:
            entries[name]["unit"] = "rad"
        return Mapping.model_validate({"channels": entries})

    def check(self, series):
        return check_mapping(self.reader, self.mapping(series))

    def judge(self, plant, baseline):
        """The outcome, whether a right and a harmful fix are offered, and the new findings."""
        faulty = self.series | plant.series
        found = self.check(faulty)
        known = {(f.key, f.severity, f.mend) for f in baseline if f.severity != "note"}
        new = [f for f in found if (f.key, f.severity, f.mend) not in known]
        fixes = {f.mend for f in new if f.mend and f.code not in ("constant", "derived")}
        # A fault that the run had before may now show more clearly, and be fixed rightly.
        old = {f.key for f in baseline if f.code == "delay"}
        fixes -= {f.mend for f in new if f.key in old}
        effects = [self._effect(lines, faulty, plant) for lines in fixes]
        result = _outcome(plant, [f for f in new if f.key not in old or f.channel in plant.series])
        if result == "other cause" and "right" in effects:  # Such as a mirror for a swap.
            result = "error"
        if result == "missed" and _is_unchecked(plant, [*found, *baseline]):
            result = "unchecked"
        return result, "right" in effects, "harmful" in effects, new

    def _effect(self, lines, faulty, plant):
        """Whether a fix restores the planted channels, and whether it spoils any."""
        override = Mapping.model_validate(tomli.loads(f"[channels]\n{lines}"))
        reader = with_mapping(self.reader, self.mapping(faulty).overridden_by(override))
        fixed = read_signals(reader).measured
        names = [name for name in faulty if CHANNELS[name].continuous]
        before, after = (
            {name: _error(name, version.get(name), self.series[name]) for name in names}
            for version in (faulty, _aligned(fixed, self.series))
        )
        allowed = RIGHT_FIX * plant.kind.startswith("mounting")  # The logger's own tilt goes too.
        if any(after[name] > max(before[name], allowed) + 0.02 for name in names):
            return "harmful"
        left, planted = (sum(errors[n] for n in plant.series) for errors in (after, before))
        return "right" if left < RIGHT_FIX * planted else "partial"


def _aligned(version, truth):
    """Without a heading, a path is as right in one direction as in another."""
    if not {"x", "y"} <= version.keys() or truth.keys() & {"yaw", "course"}:
        return version
    if len({len(series[name].values) for series in (version, truth) for name in "xy"}) > 1:
        return version
    path, true = (series["x"].values + 1j * series["y"].values for series in (version, truth))
    path *= np.exp(1j * np.angle(np.nansum(true * path.conj())))
    line = version["x"].timeline
    return version | {"x": Series(line, path.real), "y": Series(line, path.imag)}


def _error(name, version, truth):
    """The RMS difference from the truth, over the truth's size."""
    if version is None:
        return math.inf
    truth, version = truth.known(), version.known()
    lines = [s.timeline.time + s.timeline.episode * 10**15 for s in (truth, version)]
    is_heading = CHANNELS[name].resample == "heading"
    values = np.unwrap(version.values) if is_heading else version.values
    difference = np.interp(*lines, values) - truth.values
    timed = np.append(True, truth.timeline.steps != 0)  # A logger may repeat its last row for ever.
    difference, true = difference[timed], truth.values[timed]
    if is_heading:
        return float(np.sqrt(np.mean(np.angle(np.exp(1j * difference)) ** 2)))
    size = 1.0 if name in ACCELERATIONS else 0.05 if name in RATES else 1e-9
    return float(np.sqrt(np.mean(difference**2) / (np.mean(true**2) + size**2)))


def _outcome(plant, found):
    names, codes = plant.series.keys(), CODES.get(plant.kind, (plant.kind,))
    if names == {"x", "y"}:  # That is the same mirror image as a reversed y, in turned axes.
        codes = ("swap", "sign")
    right = [f for f in found if f.channel in names and f.code in codes]
    rivals = {name for f in right for name in f.rivals}
    innocent = [f for f in found if f.channel not in {*names, *rivals} and f.code != "derived"]
    if any(f.fails for f in innocent):
        return "wrong channel"
    if rivals:
        return "one of two"
    if plant.bad is not None and right:
        (line,) = (series.timeline for series in plant.series.values())
        masks = [f for f in found if f.channel in names and f.masks]
        masked = np.any([np.zeros(len(line), bool), *(line.within(f.spans) for f in masks)], axis=0)
        if masked[plant.bad].mean() > MASKED_SHARE:
            return "error"
    if right:
        return "error" if any(f.fails for f in right) else "warning"
    other = any(f.channel in names and f.severity != "note" for f in found)
    return "other cause" if other else "missed"


def _is_unchecked(plant, found):
    """Whether the check says that it cannot vouch for what was planted."""
    if plant.bad is not None:
        (name,) = plant.series
        if any(f.code == "quiet-end" and f" {name} in" in f.message for f in found):
            return True
    needed = {"sign": {"sign"}, "unit": {"unit"}, "delay": {"timing"}}.get(plant.kind)
    return any(
        f.code == "mismatch" or not f.channel or (needed or {"sign", "unit"}) & {*f.unchecked}
        for f in found
        if f.channel in (*plant.series, None) and f.code in ("cannot-tell", "mismatch")
    )


def is_undetectable(plant, series):
    """Whether no method could find it, judged without the check.

    It changes less than a good sensor's noise, or no other channel measures the same motion.
    """
    others = series.keys() - plant.series.keys()
    if len(plant.series) == 1 and not others & WITNESSES.get(next(iter(plant.series)), others):
        return True
    for name, faulty in plant.series.items():
        truth, faulty = series[name].known(), faulty.known()
        lines = [s.timeline.time + s.timeline.episode * 10**15 for s in (truth, faulty)]
        change = np.interp(*lines, faulty.values) - truth.values
        if plant.bad is not None:
            change = change[plant.bad[np.isfinite(series[name].values)]]
        if plant.kind == "delay":  # A shifted copy of the noise is no change.
            rows = max(1, round(SMOOTHED_S * 1e9 / truth.timeline.period))
            change = np.convolve(change, np.full(rows, 1 / rows), "same")
        if np.sqrt(np.mean(change**2)) > math.hypot(*NOISE.get(name, (0, 0))):
            return False
    return True


class Tally:
    """The outcomes of planted faults, by kind."""

    def __init__(self, say, misses):
        self.counts, self.say, self.misses = {kind: Counter() for kind in KINDS}, say, misses

    def add(self, label, copy, plants):
        """Returns the findings of the copy with nothing planted."""
        baseline = copy.check(copy.series)
        for plant in plants:
            result, right, harmful, new = copy.judge(plant, baseline)
            self.counts[plant.kind].update([result, "all", *["fixed"] * right, *["harm"] * harmful])
            if result not in NAMED and is_undetectable(plant, copy.series):
                self.counts[plant.kind]["undetectable"] += 1
                result += ", undetectable"
            if harmful or (self.misses and result not in NAMED):
                reported = [f"{f.severity} {f.key}" for f in new if f.severity != "note"]
                result += ", with a harmful fix" if harmful else ""
                self.say(f"  {result}: {plant.kind} {plant.label} in {label}: {reported}")
        return baseline

    def report(self):
        """Print the table, and return the totals."""
        total = sum(self.counts.values(), Counter())
        columns = (*OUTCOMES, "all", "undetectable", "fixed", "harm")
        self.say(f"{'':9}" + "".join(f"{c:>{len(c) + 2}}" for c in columns) + "  named")
        for kind, count in (self.counts | {"all": total}).items():
            count["named"] = sum(count[column] for column in NAMED)
            row = "".join(f"{count[c]:>{len(c) + 2}}" for c in columns)
            self.say(f"{kind:9}{row}{count['named'] / max(1, count['all']):>7.1%}")
        return total


def drawn(series, count, rng, kinds=KINDS):
    plants = (draw(kind, series, rng) for kind in kinds for _ in range(count))
    return list({(plant.kind, plant.label): plant for plant in plants if plant}.values())


def summary(total):
    """The share that is named, in percent, and the figures that go beside it."""
    named, decided = total["named"], max(1, total["all"] - total["unchecked"])
    detectable = max(1, total["all"] - total["undetectable"])
    details = (
        f"Of {total['all']}; {named / decided:.1%} without the {total['unchecked']} for which it "
        f"says that it cannot tell; {named / detectable:.1%} without the {total['undetectable']} "
        f"that are under the noise or have no redundant channel; "
        f"{total['fixed']} right fixes, {total['harm']} harmful"
    )
    return 100 * named / max(1, total["all"]), details
