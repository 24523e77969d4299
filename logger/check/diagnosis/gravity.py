"""Whether the accelerations include gravity, as the mapping says they do or do not."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from simlog.logger.check import thresholds as th
from simlog.logger.check.diagnosis.fixes import fix_lines, fixed_entry
from simlog.logger.check.diagnosis.search import Diagnosis
from simlog.logger.check.reporting import report
from simlog.logger.check.validation.fits import fit
from simlog.logger.check.validation.grid import Change
from simlog.logger.check.validation.values import is_test_signal
from simlog.schemas.channels import ACCELERATIONS, STANDARD_GRAVITY
from simlog.schemas.findings import Finding


def check_gravity(state: Diagnosis) -> Iterator[Finding]:
    """az shows gravity directly. Without az, ax and ay show it on slopes and banking."""
    grid = state.grid
    if "az" in grid.values and np.isfinite(grid["az"]).any() and grid.constants.get("az") != 0:
        yield from _check_az(state)
        return
    for relation, before in state.fits.items():
        name = relation.channels[0]
        has_tilt = {"ax": "pitch", "ay": "roll"}.get(relation.subject) in relation.minor
        poor = before.misfit > th.GRAVITY_MISFIT and before.either_s > th.GRAVITY_EVIDENCE_S
        if not (has_tilt and poor):
            continue
        after = fit([relation], replace(grid, with_gravity=grid.with_gravity ^ {name}))[relation]
        if after.holds and after.misfit < th.IMPROVED_RATIO * before.misfit:
            included = name not in grid.with_gravity
            message = (
                f"{name} seems {'to include' if included else 'to be without'} gravity, contrary "
                f"to the mapping. Evidence: against {relation.expected} it is off "
                f"by {before.misfit:.0%}, and by {after.misfit:.0%} once fixed."
            )
            fixed = {name: state.entries[name].model_copy(update={"gravity": included})}
            yield report("warning", name, "gravity", message, fix_lines(state.stored, fixed))


def _check_az(state: Diagnosis) -> Iterator[Finding]:
    entries, declared, g = state.entries, state.entries["az"].gravity, STANDARD_GRAVITY
    values = state.grid["az"][np.isfinite(state.grid["az"])]
    median = float(np.partition(values, len(values) // 2)[len(values) // 2])
    low, high = th.GRAVITY_RANGE
    gain = next((gain for gain in (1.0, g, 1 / g) if low < abs(median) * gain / g < high), None)
    included = gain is not None or (declared and abs(median) > th.ZERO_AZ)
    gain = math.copysign(gain, median) if gain else 1.0
    if included == declared and gain == 1:
        return
    fixed = {"az": fixed_entry(Change("az", "az", gain), entries)}
    if included != declared:
        code = "gravity"
        claim = f"az {'includes' if included else 'is without'} gravity, contrary to the mapping."
        for name in ACCELERATIONS:
            if name in entries and entries[name].gravity == declared:
                entry = fixed.get(name, entries[name])
                fixed[name] = entry.model_copy(update={"gravity": included})
    elif abs(gain) != 1:
        guess = "small: g?" if abs(gain) > 1 else "large: already in m/s^2?"
        code, claim = "unit", f"az is {g:.3g} times too {guess}"
    else:
        code, claim = "sign", "az has the wrong sign."
    # A banked track gives a steady az of its own, and a bench test may put anything there.
    steady = np.std(values) < th.STEADY_AZ_RATIO * abs(median) and (declared or abs(gain) == 1)
    certain = steady if included else state.is_vehicle() and not is_test_signal(values)
    message = f"{claim} Evidence: its median is {median:.3g} m/s^2, not {g if declared else 0:.3g}."
    fix = fix_lines(state.stored, fixed)
    found = report("error" if certain else "warning", "az", code, message, fix)
    yield found
    for name in list(fixed)[1:]:
        message = f"{name} shares the sensor of az, and its wrong gravity flag."
        yield found.model_copy(update={"channel": name, "message": message, "follows": found.key})
