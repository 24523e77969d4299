"""One run through every check."""

import warnings
from collections.abc import Iterator

import numpy as np

from simlog.logger.check.diagnosis import explanations as verdicts
from simlog.logger.check.diagnosis import responses
from simlog.logger.check.diagnosis.faults import Entries
from simlog.logger.check.diagnosis.search import Diagnosis, diagnose
from simlog.logger.check.validation import sensors
from simlog.logger.check.validation.grid import Drive, lay_out
from simlog.logger.check.validation.limits import LIMITS
from simlog.logger.check.validation.relations import WHEELS, relations_among
from simlog.logger.check.validation.timing import check_timing, losses
from simlog.logger.check.validation.values import LOCAL_SHARE, Samples, inspect, is_test_signal
from simlog.logger.signals.series import Signals, read_signals
from simlog.logger.signals.timeline import Series
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import CHANNELS
from simlog.schemas.findings import SEVERITIES, Finding

_CAR_SPEED = 3.0


def examine(reader: RunReader, signals: Signals | None = None) -> list[Finding]:
    """`signals` are all of the run's, where the caller has read them already."""
    manifest = reader.manifest
    entries = {name: entry for name, entry in manifest.mapping.channels.items() if entry}
    if not entries:
        message = (
            "no standard channel is mapped, so no value was checked. "
            "Give the run a mapping with `simlog map RUN FILE`."
        )
        return [Finding(severity="warning", code="unmapped", message=message), *losses(manifest)]
    signals = signals or read_signals(reader, entries)
    mapped = {name: each for name, each in signals.series.items() if name in entries}
    found = [*check_timing(signals, manifest), *check_channels(mapped, entries)]
    return sorted(found, key=lambda finding: SEVERITIES.index(finding.severity))


def check_channels(series: dict[str, Series], entries: Entries) -> list[Finding]:
    """Values and physics, for the mapped channels in `series`."""
    found = [
        Finding(severity="warning", channel=name, code="empty", message=f"{name} has no values.")
        for name in entries
        if name not in series
    ]
    # Of stretches that are all NaN. Not in catch_warnings, which threads cannot share.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"simlog\.logger\.check")
    with np.errstate(all="ignore"):
        samples = {name: inspect(name, each) for name, each in series.items() if name != "frame"}
        found += _physics(samples, entries)
        named = {f.channel for f in found if f.code in ("unit", "swap", "sign")}
        found += [
            _impossible(n, s) for n, s in samples.items() if s.impossible_share and n not in named
        ]
    # In the wrong unit or place, a sound channel seems to have accidents.
    misread = {f.channel for f in found if f.fails and f.code in ("unit", "swap")}
    for name, each in samples.items():
        found += [f for f in each.findings if name not in misread or f.code == "non-finite"]
    return found + list(_derived(found, entries))


def _physics(samples: dict[str, Samples], entries: Entries) -> list[Finding]:
    series = {
        n: s.sound for n, s in samples.items() if CHANNELS[n].continuous and len(s.sound.values) > 1
    }
    if not series:
        return []
    constants = {
        name: samples[name].low for name in series if samples[name].low == samples[name].high
    }
    gravity = frozenset(name for name in series if entries[name].gravity)
    drive = lay_out(series, gravity, constants)
    if not drive.values:
        message = "cannot tell whether the channels are right: no unbroken stretch lasts 1.5 s."
        return [Finding(severity="note", code="cannot-tell", message=message)]
    top = max(
        (max(-samples[n].low, samples[n].high) for n in series.keys() & {"vx", "vy", "speed"}),
        default=np.inf,
    )
    state = diagnose(drive, relations_among(_usable(drive), top > _CAR_SPEED), entries)
    found = list(verdicts.explained(state, series, entries))
    if top > _CAR_SPEED:
        found = responses.revised(found, state, series, entries)
    swapped = {str(finding.channel) for finding in found if finding.code == "swap"}
    found += sensors.constant(state, series, swapped)
    found += sensors.gravity(state, entries)
    found += sensors.held(state, series, swapped)
    found += _wheels_in_kph(state)
    accounted = {str(finding.channel) for finding in found if finding.severity != "note"}
    accounted |= {name for name, each in samples.items() if each.impossible_share}
    found += verdicts.unexplained(state, accounted)
    return found + list(verdicts.untold(state, accounted))


def _usable(drive: Drive) -> frozenset[str]:
    """A constant says nothing, unless it is a steady speed, or a vx that may be in vy's place."""
    names = drive.values.keys() - drive.constants.keys()
    steady = {name for name in ("vx", "speed", *WHEELS) if drive.constants.get(name)}
    if drive.constants.get("vx") == 0 and "vy" in names and "speed" not in names:
        steady.add("vx")
    return frozenset(names | steady)


def _wheels_in_kph(state: Diagnosis) -> Iterator[Finding]:
    """A wheel of 0.278 m turns as many radians in a second as it goes kilometres in an hour."""
    fits = [each for relation, each in state.fits.items() if relation.expected in WHEELS]
    if (
        fits
        and all(each.holds for each in fits)
        and abs(3.6 * np.median([f.ratio for f in fits]) - 1) < 0.01
    ):
        for each in fits:
            name = each.relation.expected
            message = (
                f"{name} equals the speed in km/h. Unless the wheel's radius is 0.278 m, "
                "give it scale = 1 / (3.6 x radius)."
            )
            yield Finding(severity="warning", channel=name, code="unit", message=message)


def _impossible(name: str, samples: Samples) -> Finding:
    peak = max(samples.low, samples.high, key=abs)
    sure = samples.impossible_share > LOCAL_SHARE or bool(CHANNELS[name].bounds)
    return Finding(
        severity="error" if sure and not is_test_signal(samples.sound.values) else "warning",
        channel=name,
        code="impossible",
        message=f"{name} reaches {verdicts.quantity(name, peak)}, and "
        f"{samples.impossible_share:.0%} of it is beyond the "
        f"{verdicts.quantity(name, LIMITS[name][1])} of any car. Check its field and unit.",
    )


def _derived(found: list[Finding], entries: Entries) -> Iterator[Finding]:
    """speed and sideslip share the faults of vx and vy, where they are made from them."""
    if not {"vx", "vy"} <= entries.keys():
        return
    planar = any(f.channel == "vy" and f.code == "constant" for f in found)
    for name in ("speed",) if planar else ("speed", "sideslip"):
        for cause in found if name not in entries else ():
            harmless = name == "speed" and cause.code in ("sign", "swap")
            if cause.channel in ("vx", "vy") and (cause.fails or cause.spans) and not harmless:
                message = (
                    f"{name} is derived from {cause.channel}, and shares its fault ({cause.code})."
                )
                keys = {
                    "channel": name,
                    "code": "derived",
                    "message": message,
                    "follows": cause.key,
                }
                yield cause.model_copy(update=keys)
