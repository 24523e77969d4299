"""The order of the check's steps for one run."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.explanations import explain
from simlog.logger.check.diagnosis.fixes import MappedRun, with_mapping
from simlog.logger.check.diagnosis.search import diagnose
from simlog.logger.check.merging import Checked, merged
from simlog.logger.check.reporting import parse_fix, report
from simlog.logger.check.validation import physics, sensors
from simlog.logger.check.validation.custom import check_custom
from simlog.logger.check.validation.expected_holes import has_only_expected_holes
from simlog.logger.check.validation.grid import build_grid
from simlog.logger.check.validation.motion import Motion
from simlog.logger.check.validation.timing import check_timing, losses
from simlog.logger.check.validation.values import ValueCheck, check_values, report_impossible
from simlog.logger.signals.position import FROM_FIX
from simlog.logger.signals.series import Signals, derived_channels
from simlog.logger.signals.timeline import Series
from simlog.logger.signals.windows import MARGIN_NS, Window, windows_of
from simlog.logger.store.reader import RunReader
from simlog.schemas.channels import CHANNELS
from simlog.schemas.findings import SEVERITIES, Finding
from simlog.schemas.mapping import Mapping


def examine(reader: RunReader, signals: Signals | None = None) -> list[Finding]:
    """Check a run, errors first. Pass all of its `signals` if they have been read already."""
    manifest, mapping = reader.manifest, reader.manifest.mapping
    if not mapping.entries:
        message = (
            "no standard channel is mapped, so no value was checked. "
            "Give the run a mapping with `simlog map RUN FILE`."
        )
        return [report("warning", None, "unmapped", message), *losses(manifest)]
    windows, mixed = windows_of(reader), list(_mixed(reader))
    if windows[0].is_whole:
        signals = signals or windows[0].read(mapping.entries)
    if len(windows) < (needed := _windows_needed(signals or windows[0].outline())):
        windows = windows_of(reader, at_least=needed)
    if signals is not None and windows[0].is_whole:
        found = _examine_window(windows[0], signals, mixed)
    else:
        found = merged([_checked(window, mixed) for window in windows])
    found += list(_inherited(found, mapping))
    # A sensor's table ends the [channels] table, so its lines come after all others.
    return sorted(found, key=lambda f: (SEVERITIES.index(f.severity), f.code == "mounting"))


def _windows_needed(signals: Signals) -> int:
    """So many that the grid of each, with its margins, covers all of it."""
    lines = (line for line in signals.spacing.values() if line.period <= th.MAX_PERIOD_S * 1e9)
    seconds = max((line.stride * line.regular.sum() for line in lines), default=0) / 1e9
    grid_s = th.MAX_CELLS * th.STEP_S
    return 1 if seconds <= grid_s else math.ceil(seconds / (grid_s - 4 * MARGIN_NS / 1e9))


def _checked(window: Window, mixed: list[Finding]) -> Checked:
    mapping = window.reader.manifest.mapping

    def found_with(lines: str) -> list[Finding]:
        fixed = mapping.overridden_by(parse_fix(lines))
        other = replace(window, reader=with_mapping(window.reader, fixed))
        return _examine_window(other, other.read(fixed.entries), mixed)

    return Checked(window, _examine_window(window, window.read(mapping.entries), mixed), found_with)


def _examine_window(window: Window, signals: Signals, mixed: list[Finding]) -> list[Finding]:
    manifest, run = window.reader.manifest, MappedRun(window)
    mapping = manifest.mapping
    found = [*check_timing(signals, manifest), *mixed]
    custom = [name for name in mapping.entries if name not in run.entries]
    found += check_custom(signals, mapping, custom)
    skipped = {"frame", *custom, *(finding.channel for finding in found)}
    empty = [name for name in mapping.entries if name not in signals.measured]
    found += [report("warning", name, "empty", f"{name} has no values.") for name in empty]
    # numpy warns of stretches that are all NaN. catch_warnings is not thread-safe.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"simlog\.logger\.check")
    warnings.filterwarnings("ignore", "All-NaN slice", RuntimeWarning)
    standard = {name: series for name, series in signals.measured.items() if name not in skipped}
    with np.errstate(all="ignore"):
        found += _check_channels(standard, run) if run.entries else []
    if (defined := signals.series.get("sideslip")) is not None:  # It has no value at rest anyway.
        line = defined.known().timeline
        found = [f for f in found if f.key != "sideslip:jump" or line.within(f.spans).any()]
    is_export = manifest.details.get("recognised") == "simlog"
    holed = {str(f.channel) for f in found if f.code == "non-finite"} & signals.measured.keys()
    expected = {n for n in holed if has_only_expected_holes(n, signals.measured, is_export)}
    return [f for f in found if f.code != "non-finite" or f.channel not in expected]


def _mixed(reader: RunReader) -> Iterator[Finding]:
    if reader.manifest.source in ("bag", "ros2"):
        from simlog.logger.ros.mixing import mixed_channels

        for mixed in mixed_channels(reader):
            cause = f"{mixed.stream} has {len(mixed.sensors)} sensors ({'; '.join(mixed.sensors)})"
            lines = dict(zip(mixed.channels, mixed.fix, strict=True))
            fix = "\n".join(line for name, line in lines.items() if name in CHANNELS)
            for name, line in lines.items():
                message = f"{cause}, and {name} mixes them."
                if name in CHANNELS:
                    yield report("error", name, "mixed", message, fix)
                else:
                    yield report("error", name, "mixed", f"{message} Under [custom], map: {line}")


def _check_channels(series: dict[str, Series], run: MappedRun) -> list[Finding]:
    checks = {name: check_values(name, channel) for name, channel in series.items()}
    found = _check_physics(checks, run)
    # A wrong unit or a swap makes correct samples look like local faults.
    misread = {f.channel for f in found if (f.fails or f.spans) and f.code in ("unit", "swap")}
    explained = misread | {f.channel for f in found if f.fails and f.code == "sign"}
    whole = misread.intersection(f.channel for f in found if f.excludes)
    for name, check in checks.items():
        if check.impossible_share and name not in explained:
            found.append(report_impossible(name, check))
        declared = name in FROM_FIX or run.entries[name].no_value or run.entries[name].absent
        found += [
            f
            for f in check.findings
            if (not declared if f.code == "non-finite" else name not in whole)
        ]
    return found


def _check_physics(checks: dict[str, ValueCheck], run: MappedRun) -> list[Finding]:
    """Diagnose the faults of the mapping, and then validate what remains once they are undone."""
    grid = build_grid(checks, run.mapping.with_gravity)
    if not grid.values:
        message = "cannot tell whether the channels are right: no unbroken stretch lasts 1.5 s."
        return [report("note", None, "cannot-tell", message)]
    stored = physics.Validation({n: c.valid for n, c in checks.items()}, grid, Motion.of(grid))
    diagnoses, fixed = diagnose(stored, run)
    found = list(explain(diagnoses, stored, run))
    moved = {str(f.channel) for f in found if f.code in ("swap", "mounting", "axes", "source")}
    found += sensors.check_constants(fixed, moved)
    found += sensors.check_plateaus(fixed, moved)
    found += sensors.check_upright(fixed)
    if not any(f.channel == "speed" and f.fails for f in found):
        found += sensors.check_reversing(fixed)
    sized = (*physics.wheels_in_kph(fixed), *physics.tilt_rates_in_degrees(fixed))
    found += [f for f in sized if f.channel not in moved]
    reported = {str(finding.channel) for finding in found if finding.severity != "note"}
    reported |= {name for name, check in checks.items() if check.impossible_share}
    reported |= {name for name, check in checks.items() if any(f.fails for f in check.findings)}
    found += physics.mismatches(
        fixed, reported - {str(f.channel) for f in found if f.code == "delay"}
    )
    excluded = {str(f.channel) for f in found if f.excludes}
    return [*found, *physics.unverified(fixed, excluded), *physics.quiet_end(fixed, reported)]


def _inherited(found: list[Finding], mapping: Mapping) -> Iterator[Finding]:
    """The faults that derived channels share with their sources."""
    planar = any(finding.key == "vy:constant" for finding in found)
    for name, sources in derived_channels(mapping).items():
        for cause in found:
            harmless = name == "speed" and cause.code in ("sign", "swap", "axes")  # Same length.
            if cause.channel not in sources or harmless or (name == "sideslip" and planar):
                continue
            if cause.fails or cause.spans:
                text = (
                    f"{name} is derived from {cause.channel}, and shares its fault ({cause.code})."
                )
                keys = {"channel": name, "code": "derived", "message": text}
                yield cause.model_copy(update=keys | {"follows": cause.follows or cause.key})
