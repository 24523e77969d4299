"""The findings of stored runs: cached, and waived where the user says so."""

import os
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import xxhash
from pydantic import TypeAdapter

from simlog.logger.signals.fields import bindings
from simlog.logger.store.atomic import rename
from simlog.logger.store.logs import open_run, run_ids
from simlog.logger.store.reader import RunReader
from simlog.logger.store.run import Run
from simlog.logger.threads import in_threads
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
    sources = sorted([*here.glob("*.py"), *(here.parent / "signals").glob("*.py")])
    return xxhash.xxh3_64_digest(b"".join(path.read_bytes() for path in sources))


def _key(manifest: RunManifest) -> bytes:
    """Sealed samples never change, so their counts and the run's birth stand for them."""
    data = [(name, info.parts, info.rows, info.lost) for name, info in manifest.streams.items()]
    text = f"{manifest.created}{data}{manifest.time and vars(manifest.time)}"
    text += manifest.mapping.model_dump_json(exclude_unset=True)
    return xxhash.xxh3_128_hexdigest(_version() + text.encode()).encode()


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


def findings(reader: RunReader) -> list[Finding]:
    """All that the check finds in a run, errors first."""
    manifest = reader.manifest
    path, key = os.path.join(reader.folder, "cache", "check"), _key(manifest)  # noqa: PTH118
    found = None
    with suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        stored_key, _, stored = file.read().partition(b"\n")
        found = _FINDINGS.validate_json(stored) if stored_key == key else None
    if found is None:
        from simlog.logger.check.examine import examine

        found = examine(reader)
        if manifest.status != "recording":
            _store(Path(path), key + b"\n" + _FINDINGS.dump_json(found))
    return _of_run(found, manifest)


def first_findings(reader: RunReader) -> tuple[list[Finding], float]:
    """The findings in as much of a run's start as takes little memory, and that share of it."""
    mapped = {binding.stream for binding in bindings(reader)}
    share = SUMMARY_ROWS / max(1, sum(reader.info(stream).rows for stream in mapped))
    if share >= 1:
        return findings(reader), 1.0
    from simlog.logger.check.examine import examine

    return _of_run(examine(reader.head(share)), reader.manifest), share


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
    """Check the named runs, or all in `logs`. A run that cannot be read gets an error."""
    named = [runs] if isinstance(runs, str | Path | Run) else list(runs)
    chosen = named or [Path(logs, run_id) for run_id in run_ids(logs)]
    if not chosen:
        raise SimlogError(f"{logs} holds no runs.", "Import some, or name another with --logs.")

    def check(each: str | Path | Run) -> list[Finding]:
        name = each.id if isinstance(each, Run) else Path(each).name
        try:
            run = each if isinstance(each, Run) else open_run(each, logs) if named else Run(each)
            name = run.id
            run.reader.verify()
            return findings(run.reader.copy())
        except DamagedRunError as error:
            message = f"{error.problem} {error.remedy}"
            return [Finding(run=name, severity="error", code="damaged", message=message)]

    found: list[Finding] = []
    for done, more in enumerate(in_threads(check, chosen), 1):
        found += more
        progress("Checking", done, len(chosen))
    return found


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
        keys = [finding.key for finding in findings(run.reader) if finding.severity != "note"]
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
