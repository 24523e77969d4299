"""The findings of stored runs: cached, and waived where the user says so."""

import os
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import xxhash
from pydantic import TypeAdapter

from simlog.logger.check.parallel import each_run
from simlog.logger.fs.atomic import rename
from simlog.logger.runs.catalog import open_run, run_ids
from simlog.logger.runs.run import Run
from simlog.logger.signals.fields import bindings
from simlog.logger.signals.series import Signals
from simlog.logger.store.manifests import RESTORE
from simlog.logger.store.parts import part_path
from simlog.logger.store.reader import RunReader
from simlog.schemas.errors import DamagedRunError, SimlogError, UsageError, suggest
from simlog.schemas.findings import Finding
from simlog.schemas.progress import Progress, quiet
from simlog.schemas.run import RunManifest

SUMMARY_ROWS = 250_000
_FINDINGS = TypeAdapter(list[Finding])


@cache
def _version() -> bytes:
    """Changes with the code that reads and judges channels."""
    here = Path(__file__).parent
    sources = sorted([*here.rglob("*.py"), *(here.parent / "signals").glob("*.py")])
    return xxhash.xxh3_64_digest(b"".join(path.read_bytes() for path in sources))


def _seal(reader: RunReader, content: bytes) -> bytes:
    """Ties findings to all that they follow from. A file that was touched is read again."""
    manifest, data = reader.manifest, list[object]()
    for name, info in manifest.streams.items():
        data.append((name, info.parts, info.rows, info.lost))
        for part in info.parts:
            with suppress(OSError, ValueError):
                stat = part_path(reader.folder, info, part).stat()
                data.append((stat.st_size, stat.st_mtime_ns))
    text = f"{manifest.created}{data}{manifest.time and vars(manifest.time)}"
    text += manifest.mapping.model_dump_json(exclude_unset=True)
    return xxhash.xxh3_128_hexdigest(_version() + text.encode() + content).encode()


def _store(path: Path, content: bytes) -> None:
    """Not synced: a cache that a power cut tears is only computed again."""
    temporary = path.with_name(uuid.uuid4().hex)
    try:
        path.parent.mkdir(exist_ok=True)
        temporary.write_bytes(content)
        rename(temporary, path)
    except OSError:
        with suppress(OSError):
            temporary.unlink()


def cached_findings(reader: RunReader) -> list[Finding] | None:
    """What an earlier check found, if nothing has changed since."""
    path = os.path.join(reader.folder, "cache", "check")  # noqa: PTH118
    with suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        seal, _, stored = file.read().partition(b"\n")
        if seal == _seal(reader, stored):
            return _of_run(_FINDINGS.validate_json(stored), reader.manifest)
    return None


def findings(reader: RunReader, signals: Signals | None = None) -> list[Finding]:
    """All that the check finds in a run, errors first. `signals` saves reading them again."""
    if signals is None and (found := cached_findings(reader)) is not None:
        return found
    from simlog.logger.check.examine import examine

    reader.verify()
    found = examine(reader, signals)
    if reader.manifest.status != "recording":
        content = _FINDINGS.dump_json(found)
        _store(reader.folder / "cache" / "check", _seal(reader, content) + b"\n" + content)
    return _of_run(found, reader.manifest)


def first_findings(reader: RunReader) -> list[Finding]:
    """The findings in as much of a run's start as takes little memory.

    Where that is not the whole run, a warning says so, and nothing is cached.
    """
    mapped = {binding.stream for binding in bindings(reader)}
    rows = sum(reader.info(stream).rows for stream in mapped)
    if rows <= SUMMARY_ROWS:
        return findings(reader)
    from simlog.logger.check.examine import examine
    from simlog.logger.check.validation.timing import losses

    share, manifest = SUMMARY_ROWS / rows, reader.manifest
    message = (
        f"only the first {SUMMARY_ROWS:,} of {rows:,} mapped rows were checked. "
        "`simlog check` reads all."
    )
    partial = Finding(severity="warning", code="partial", message=message)
    return _of_run([partial, *losses(manifest), *examine(reader.head(share))], manifest)


def _of_run(found: list[Finding], manifest: RunManifest) -> list[Finding]:
    for finding in found:
        finding.run = manifest.id
        finding.waived = finding.key in manifest.waived or finding.follows in manifest.waived
    return found


def check_runs(
    runs: Iterable[str | Path | Run] = (),
    logs: str | Path = "logs",
    progress: Progress = quiet,
) -> list[Finding]:
    """Check the timing, values and physics of the named runs, or of all in `logs`.

    Returns each run's findings, errors first; `finding.fails` tells those that fail the check. A
    run that cannot be read gets the error `damaged`, and the others are still checked.
    """
    named = [runs] if isinstance(runs, str | Path | Run) else list(runs)
    chosen = [_opened(run, logs) for run in named] or [Path(logs, name) for name in run_ids(logs)]
    if not chosen:
        raise SimlogError(f"{logs} holds no runs.", "Import some, or name another with --logs.")
    found: list[Finding] = []
    for done, (run, more) in enumerate(zip(chosen, each_run(_check, chosen), strict=True), 1):
        name = run.id if isinstance(run, Run) else run.name
        found += _damaged(name, more) if isinstance(more, SimlogError) else more
        progress("Checking", done, len(chosen))
    return found


def _opened(run: str | Path | Run, logs: str | Path) -> Run | Path:
    """A damaged run stays a path, so that its turn names it."""
    try:
        return open_run(run, logs)
    except DamagedRunError:
        paths = (Path(logs, name) for name in run_ids(logs) if name.startswith(str(run).strip()))
        return next(paths, Path(str(run)))


def _check(run: Run) -> list[Finding]:
    try:
        return findings(run.reader.copy())
    except SimlogError as error:
        return _damaged(run.id, error)


def _damaged(run: str, error: SimlogError) -> list[Finding]:
    message = f"{error.problem} {error.remedy or RESTORE}"
    return [Finding(run=run, severity="error", code="damaged", message=message)]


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
        typed = name.strip().lower()
        if not (matching := [key for key in keys if typed in (key, key.partition(":")[0])]):
            what = "waiver" if undo else "error or warning"
            raise UsageError(f'run {run.id} has no {what} "{name}".', suggest(typed, keys))
        chosen += matching
    with run.edit() as manifest:
        kept = {key: why for key, why in manifest.waived.items() if key not in chosen}
        manifest.waived = kept if undo else kept | dict.fromkeys(chosen, reason)
    return list(dict.fromkeys(chosen))
