"""The findings of stored runs: cached, and waived where the user says so."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from simlog.logger.check import cache
from simlog.logger.check.parallel import map_runs
from simlog.logger.check.reporting import parse_fix, report
from simlog.logger.runs.catalog import locate_run, open_run, run_ids
from simlog.logger.runs.run import Run
from simlog.logger.signals.fields import bindings
from simlog.logger.signals.series import Signals
from simlog.logger.store.manifests import RESTORE
from simlog.logger.store.reader import RunReader
from simlog.schemas.errors import SimlogError, UsageError, suggest
from simlog.schemas.findings import Finding
from simlog.schemas.mapping import Mapping
from simlog.schemas.progress import Progress, quiet
from simlog.schemas.run import RunManifest

SUMMARY_ROWS = 250_000
"""The most mapped rows that the check at the end of an import or a recording reads."""


def cached_findings(reader: RunReader) -> list[Finding] | None:
    """What an earlier check found, if nothing has changed since."""
    found = cache.load(reader)
    return None if found is None else _with_waivers(found, reader.manifest)


def findings(reader: RunReader, signals: Signals | None = None) -> list[Finding]:
    """All that the check finds in a run, errors first. `signals` saves reading them again."""
    if signals is None and (found := cached_findings(reader)) is not None:
        return found
    from simlog.logger.check.examine import examine

    reader.verify()
    found = examine(reader, signals)
    if reader.manifest.status != "recording":
        cache.store(reader, found)
    return _with_waivers(found, reader.manifest)


def check_mapping(reader: RunReader, mapping: Mapping) -> list[Finding]:
    """What the check would find if the run had `mapping` in place of its own. Nothing is stored.

    Raises `SimlogError` if the mapping does not fit the run.
    """
    from simlog.logger.check.diagnosis.fixes import with_mapping
    from simlog.logger.check.examine import examine

    return _with_waivers(examine(with_mapping(reader, mapping)), reader.manifest)


def first_findings(reader: RunReader) -> list[Finding]:
    """Check at most the first `SUMMARY_ROWS` rows, so that memory stays flat.

    Where that is not the whole run, and no earlier check has read it all, a warning says so.
    """
    mapped = {binding.stream for binding in bindings(reader)}
    rows = sum(reader.info(stream).rows for stream in mapped)
    if rows <= SUMMARY_ROWS:
        return findings(reader)
    if (found := cached_findings(reader)) is not None:
        return found
    from simlog.logger.check.examine import examine
    from simlog.logger.check.validation.timing import losses

    share, manifest = SUMMARY_ROWS / rows, reader.manifest
    message = (
        f"only the first {SUMMARY_ROWS:,} of {rows:,} mapped rows were checked. "
        "`simlog check` reads all."
    )
    partial = report("warning", None, "partial", message)
    return _with_waivers([partial, *losses(manifest), *examine(reader.head(share))], manifest)


def _with_waivers(found: list[Finding], manifest: RunManifest) -> list[Finding]:
    """Mark findings with their run's id, and with its waivers."""
    waived = set(manifest.waived)
    turned = [finding for finding in found if finding.code == "mounting"]
    # A waiver of a sign, a swap or gravity accepts the same axes under another explanation.
    if any(f"{f.channel}:{code}" in waived for f in turned for code in ("sign", "swap", "gravity")):
        waived.update(finding.key for finding in turned)
    for finding in found:
        finding.run = manifest.id
        finding.waived = finding.waived_by(waived)
    return found


def check_runs(
    runs: Iterable[str | Path | Run] = (),
    logs: str | Path = "logs",
    progress: Progress = quiet,
) -> list[Finding]:
    """Check the timing, values and physics of the named runs, or of all in `logs`.

    Returns each run's findings, errors first; `finding.fails` marks those that fail the check. A
    run that cannot be read gets the error `damaged`, and the others are still checked.
    """
    chosen, found = _chosen(runs, logs), list[Finding]()
    for done, (run, result) in enumerate(zip(chosen, map_runs(_check, chosen), strict=True), 1):
        if isinstance(result, SimlogError):
            name = run.id if isinstance(run, Run) else run.name
            message = f"{result.problem} {result.remedy or RESTORE}"
            found.append(Finding(run=name, severity="error", code="damaged", message=message))
        else:
            found += result
        progress("Checking", done, len(chosen))
    return found


def _chosen(runs: Iterable[str | Path | Run], logs: str | Path) -> list[Run | Path]:
    named = [runs] if isinstance(runs, str | Path | Run) else list(runs)
    chosen = [run if isinstance(run, Run) else locate_run(run, logs) for run in named]
    chosen = chosen or [Path(logs, name) for name in run_ids(logs)]
    if not chosen:
        raise SimlogError(f"{logs} holds no runs.", "Import some, or name another with --logs.")
    return chosen


def fix_runs(
    runs: Iterable[str | Path | Run] = (),
    logs: str | Path = "logs",
    progress: Progress = quiet,
    *,
    confirm: str | Sequence[str] = (),
) -> list[Finding]:
    """Apply the fix of each error that has only one explanation, as `simlog map` would.

    `confirm` names findings, such as `vy:delay`, whose `unsure_mend` is applied too.
    Returns the findings that were fixed, in order. Each `mend` says what changed in its run.
    """
    chosen, fixed = _chosen(runs, logs), list[Finding]()
    names = [confirm] if isinstance(confirm, str) else confirm
    confirmed = {name.strip().lower() for name in names}
    before = check_runs(chosen, logs, progress)
    offered = {found.key for found in before if found.confirmed().fixable}
    for key in confirmed - offered:
        remedy = suggest(key, offered) if offered else "`simlog check` shows the fixes."
        raise UsageError(f'no finding "{key}" has a fix in these runs.', remedy)
    fixable = {found.run for found in _with_confirmed(before, confirmed) if found.fixable}
    for given in chosen:
        if (given.id if isinstance(given, Run) else given.name) in fixable:
            run = open_run(given, logs)
            applied = fixed_mapping(run.reader, run.manifest.mapping, confirmed=confirmed).applied
            for lines in dict.fromkeys(found.mend for found in applied):
                run.update(mapping=parse_fix(lines))
            fixed += applied
    return fixed


def _with_confirmed(found: list[Finding], keys: Collection[str]) -> list[Finding]:
    return [f.confirmed() if f.key in keys else f for f in found]


class Fixed(NamedTuple):
    mapping: Mapping
    applied: list[Finding]
    remaining: list[Finding]


def fixed_mapping(
    reader: RunReader,
    mapping: Mapping,
    wanted: Callable[[Finding], bool] = lambda _: True,
    confirmed: Collection[str] = (),
) -> Fixed:
    """`mapping` with the fix of every `wanted` error and `confirmed` finding. Nothing is stored.

    The run is checked again until no new fix is offered, since one fault may hide another.
    """
    applied: list[Finding] = []
    while True:
        found, done, changed = check_mapping(reader, mapping), {f.key for f in applied}, set[str]()
        fixable = [
            f
            for f in _with_confirmed(found, confirmed)
            if f.fixable and f.code != "derived" and f.key not in done
        ]
        for lines in dict.fromkeys(f.mend for f in fixable if wanted(f)):
            # Each fix was shown to work on the entries as they were.
            if changed.isdisjoint(names := changed_by(lines)):
                changed |= names
                mapping = mapping.overridden_by(parse_fix(lines))
                applied += [f for f in fixable if f.mend == lines]
        if not changed:
            return Fixed(mapping, applied, found)


def changed_by(lines: str | None) -> set[str]:
    """The channels that a `mend` changes."""
    fix = parse_fix(lines)
    return set(fix.channels).union(*(sensor.channels for sensor in fix.sensors.values()))


def _check(run: Run) -> list[Finding] | SimlogError:
    try:
        with run.reader.keeping_files_open() as reader:
            return findings(reader)
    except SimlogError as error:
        return error


def waive(
    run: Run | str | Path,
    names: Sequence[str],
    reason: str = "",
    undo: bool = False,
    *,
    logs: str | Path = "logs",
) -> list[str]:
    """Accept findings, each named as `channel:code` or by its channel alone. Returns their keys.

    A waived error neither fails the check nor keeps data out of a dataset. `undo` takes it back.
    """
    run = open_run(run, logs)
    if undo:
        keys = list(run.manifest.waived)
    else:
        found = findings(run.reader)
        keys = [finding.key for finding in found if finding.severity != "note" or finding.mend]
    chosen: list[str] = []
    for name in [names] if isinstance(names, str) else names:
        wanted = name.strip().lower()
        matching = [key for key in keys if wanted in (key, key.partition(":")[0])]
        if not matching:
            what = "waiver" if undo else "error or warning"
            raise UsageError(f'run {run.name} has no {what} "{name}".', suggest(wanted, keys))
        chosen += matching
    with run.edit() as manifest:
        kept = {key: why for key, why in manifest.waived.items() if key not in chosen}
        manifest.waived = kept if undo else kept | dict.fromkeys(chosen, reason)
    return list(dict.fromkeys(chosen))
