"""Building a dataset again from its `dataset.json`: the same bytes, or the reason why not."""

import filecmp
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from simlog.logger.dataset.folder import CARD, FINGERPRINTS, file_crc
from simlog.logger.runs.catalog import run_ids, run_name, trash_folders
from simlog.logger.runs.run import Run
from simlog.logger.runs.versions import Versions, without_folders
from simlog.schemas.dataset import (
    DATASET_FORMAT,
    MANIFEST,
    DatasetManifest,
    DatasetRun,
    LeftOut,
)
from simlog.schemas.errors import SimlogError
from simlog.schemas.progress import Notify, WarningText
from simlog.schemas.recipe import Recipe
from simlog.schemas.run import RunManifest
from simlog.schemas.stored import parse_stored
from simlog.schemas.userfiles import validate

_MAX_RUNS_SHOWN = 10
_ROUNDING = 1e-9
_NO_SIDESLIP = "no sideslip"
_OLDER = (
    "An older simlog built it, which had other rules for a slow car's sideslip, copies, marks and "
    "slow sensors, and kept no hashes of runs. If the runs are unchanged, that version builds it."
)
_ANYWAY = "To build by its recipe from its runs as they are now, add --allow-changes."


def settings_digests(manifest: RunManifest) -> dict[str, str]:
    """Hashes of what a user can change of a run, by which a rebuild names the cause."""
    mapping = manifest.mapping.model_dump(mode="json", exclude_defaults=True)
    marks = sorted((mark.episode, mark.start_ns, mark.end_ns) for mark in manifest.marks)
    settings = {"mapping": mapping, "marks": marks, "waivers": sorted(manifest.waived)}
    return {
        name: xxhash.xxh32_hexdigest(json.dumps(value, sort_keys=True).encode())
        for name, value in settings.items()
        if value
    }


def files_crc(folder: Path, manifest: DatasetManifest) -> dict[str, int]:
    names = [name for split in manifest.splits.values() for name in split.files]
    return {name: file_crc(folder / name) for name in [*names, FINGERPRINTS]}


def manifest_path(recipe: object, presets: Path) -> Path | None:
    """The `dataset.json` that is given in the place of a recipe, by its path or its folder's."""
    if not isinstance(recipe, str | Path):
        return None
    path = Path(recipe)
    if path.suffix.lower() == ".json":
        return path
    # A preset is meant by its name, even beside a dataset that is called after it.
    is_preset = f"{recipe}.toml" in (preset.name for preset in presets.iterdir())
    return path / MANIFEST if not is_preset and (path / MANIFEST).is_file() else None


class Original:
    """The dataset that is being built again."""

    def __init__(self, path: Path, notify: Notify) -> None:
        self._path, self._notify = path, notify
        remedy = "Name the dataset.json of a dataset, or a recipe in TOML."
        self.manifest = parse_stored(DatasetManifest, path, DATASET_FORMAT, SimlogError, remedy)
        self.recipe = validate(Recipe, self.manifest.recipe, f"{path}: recipe")
        self._entries = {entry.id: entry for entry in self.manifest.runs}
        self._names: dict[str, str] = {}
        self._gone: list[str] = []

    def own_runs(self, listed: Sequence[Run]) -> list[Run]:
        """Those that it used or left out. Any other was not there when it was built."""
        known = self._entries.keys() | {entry.id for entry in self.manifest.left_out}
        self._names = {run.id: run.name for run in listed}
        self._gone = sorted(known - self._names.keys())
        return [run for run in listed if run.id in known]

    def require_runs(
        self,
        runs: Sequence[Run],
        damaged: Sequence[LeftOut],
        logs: Sequence[str | Path],
        only_warn: bool,
    ) -> None:
        """Refuse if a run that it used is missing, or has other tags."""
        by_id, versions = {run.id: run for run in runs}, Versions(run.manifest for run in runs)
        removed = {n: f / n for each in logs for f in trash_folders(each) for n in run_ids(f)}
        self._names |= {n: run_name(f) for n, f in removed.items() if n in self._gone}
        absent = dict.fromkeys(removed, "it was removed; `simlog rm --undo ID` restores it")
        absent |= {entry.id: f"it is {entry.reason}" for entry in damaged}
        faults = {}
        for entry in self.manifest.runs:
            if entry.id not in by_id:
                faults[entry.id] = absent.get(entry.id, "it is missing from the logs")
            elif changes := list(_tag_changes(entry, by_id[entry.id].manifest, versions)):
                faults[entry.id] = f"its tags have changed: {', '.join(changes)}"
        if faults and not only_warn:
            raise self._refusal(faults, compared=False)
        if faults:
            self._notify(WarningText(f"this will differ from {self._path}:{self._listed(faults)}"))

    def used_runs(self, runs: Sequence[Run]) -> list[Run]:
        """With their tags as it spelt them, since a car's label depends on the other runs."""
        used = {run.id: run for run in runs if run.id in self._entries}
        for run in used.values():
            run.manifest.tags = dict(self._entries[run.id].tags)
        return [used[run_id] for run_id in sorted(used)]

    def confirm(self, folder: Path, built: DatasetManifest) -> DatasetManifest:
        """Refuse other rows. Returns the manifest to write: the original, if that is still true."""
        original = self.manifest
        corrected = [
            run.id
            for run in built.runs
            if (old := self._entries.get(run.id))
            and any(run.sources.get(name) != old.sources[name] for name in old.swapped_channels)
        ]
        if corrected:
            faults = dict.fromkeys(corrected, "simlog 0.1 swapped its ay and az")
            raise SimlogError(
                f"{self._path} is out of date:{self._listed(faults)}",
                "To build it with the right values, add --allow-changes.",
            )
        if faults := self._changed_runs(built):
            slow = self._rows_without_sideslip(built)
            if not (faults := {run: fault for run, fault in faults.items() if run not in slow}):
                raise SimlogError(
                    f"{self._path} cannot be built as it was, because a rule has changed since "
                    "simlog 0.1 built it: sideslip now has no value at walking pace or in reverse. "
                    f"That accounts for all {sum(slow.values()):,} rows that it would lose.",
                    "To build it by today's rules, add --allow-changes. For the same bytes, use "
                    "simlog 0.1.",
                )
            raise self._refusal(faults)
        if built.channels != original.channels:
            raise self._other_rows(f"its channels would be {', '.join(built.channels)}")
        if not original.file_crcs:
            if not self._has_same_files(folder, built):
                self._confirm_without_digests(folder, built)
        elif built.file_crcs == original.file_crcs:
            return original.model_copy(deep=True)
        else:
            self._notify(
                WarningText(
                    f"the rows are those of {self._path}, but not the bytes: another version of "
                    "pyarrow or simlog wrote its files."
                )
            )
        return built

    def keep_description(self, folder: Path, built: DatasetManifest) -> None:
        """An older simlog worded the card and the manifest otherwise. Both are still true."""
        if not self.manifest.file_crcs and self._has_same_files(folder, built):
            (folder / CARD).write_bytes(self._path.with_name(CARD).read_bytes())
            (folder / MANIFEST).write_bytes(self._path.read_bytes())

    def _has_same_files(self, folder: Path, built: DatasetManifest) -> bool:
        """Whether its card and rows lie beside its manifest, and the rows are those just built."""
        beside = self._path.parent
        names = [name for split in built.splits.values() for name in split.files]
        same = filecmp.cmpfiles(beside, folder, names, shallow=False)[0]
        return same == names and built.splits == self.manifest.splits and (beside / CARD).is_file()

    def _changed_runs(self, built: DatasetManifest) -> dict[str, str]:
        """One run's change may move others to another split, so only the surest causes count."""
        new = {entry.id: entry for entry in built.runs}
        reasons = {entry.id: entry.reason for entry in built.left_out}
        edited, other_rows, moved = {}, {}, {}
        for run_id, old in self._entries.items():
            if (now := new.get(run_id)) is None:
                edited[run_id] = f"it would be left out: {reasons.get(run_id, 'it has no rows')}"
                continue
            if changes := _setting_changes(old, now):
                edited[run_id] = f"its {' and '.join(changes)} changed"
            if old.digests and old.digests.get("rows") != now.digests["rows"]:
                other_rows[run_id] = (
                    "its data have changed, or this simlog resamples them otherwise"
                )
            if _shares(old) != _shares(now):
                moved[run_id] = f"it would give {_shares(now)}, and not {_shares(old)}"
        moved |= dict.fromkeys(new.keys() - self._entries.keys(), "it would no longer be left out")
        if not other_rows and not moved and new.keys() == self._entries.keys():
            return {}
        affected = other_rows.keys() | moved.keys() | (self._entries.keys() - new.keys())
        causes = {run_id: edit for run_id, edit in edited.items() if run_id in affected}
        return causes or other_rows | edited or moved

    def _rows_without_sideslip(self, built: DatasetManifest) -> dict[str, int]:
        """The rows that each run of simlog 0.1 loses, where that is all that differs."""
        found = {}
        for now in built.runs:
            if (old := self._entries.get(now.id)) and not old.digests:
                lost = now.dropped.get(_NO_SIDESLIP, 0) - old.dropped.get(_NO_SIDESLIP, 0)
                fewer = sum(s.rows for s in old.shares) - sum(s.rows for s in now.shares)
                if 0 < fewer <= lost and not _setting_changes(old, now):
                    found[now.id] = fewer
        return found

    def _confirm_without_digests(self, folder: Path, built: DatasetManifest) -> None:
        """An older dataset has no hashes. Its files tell, or else the statistics of train."""
        names = [name for split in built.splits.values() for name in split.files]
        try:
            found = (_other_values(self._path.parent, folder, name) for name in names)
            differing = next(filter(None, found), None)
            evidence = "the same rows"
        except (OSError, pa.ArrowException):
            differing = next(_other_statistics(self.manifest, built), None)
            evidence = "the same runs, splits and statistics of train (its rows are not here)"
        if differing:
            if edited := self._edited(built):
                raise self._refusal(edited)
            raise self._other_rows(differing)
        self._notify(
            WarningText(
                f"this has {evidence} as {self._path}, but not the same bytes: an older simlog "
                "built that, and described its datasets otherwise."
            )
        )

    def _edited(self, built: DatasetManifest) -> dict[str, str]:
        changed = (run for run in built.runs if _setting_changes(self._entries[run.id], run))
        return {run.id: "its mapping changed" for run in changed}

    def _refusal(self, faults: dict[str, str], compared: bool = True) -> SimlogError:
        return self._other_rows(self._listed(faults), compared)

    def _listed(self, faults: dict[str, str]) -> str:
        lines = []
        for run_id, fault in list(faults.items())[:_MAX_RUNS_SHOWN]:
            name = self._names.get(run_id, run_id)
            lines.append(f"\n  run {run_id if name == run_id else f'{name} ({run_id})'}: {fault}")
        if len(faults) > _MAX_RUNS_SHOWN:
            lines.append(f"\n  and {len(faults) - _MAX_RUNS_SHOWN:,} more runs")
        return "".join(lines)

    def _other_rows(self, cause: str, compared: bool = True) -> SimlogError:
        hints = ["Restore its runs, or name their folders with --logs."]
        if compared and not self.manifest.file_crcs:
            hints = [_OLDER]
        if compared and (gone := self._gone):
            hints.append(f"Runs that it left out are gone too, such as {gone[0]}, and may matter.")
        return SimlogError(
            f"{self._path} cannot be built as it was:{'' if cause[0].isspace() else ' '}{cause}",
            " ".join([*hints, _ANYWAY]),
        )


def _tag_changes(entry: DatasetRun, run: RunManifest, versions: Versions) -> Iterator[str]:
    for name in sorted(entry.tags.keys() | run.tags.keys()):
        old, now = entry.tags.get(name), run.tags.get(name)
        if old is None or now is None:
            yield f"{name} was {'added' if old is None else 'removed'}"
        elif (type(old), old) != (type(now), now) and str(old) != without_folders(str(now)):
            version = versions.of(run, name)
            if version is None or version not in versions.named(name, old):
                yield f"{name} is {now}, and was {old}"


def _setting_changes(old: DatasetRun, now: DatasetRun) -> list[str]:
    if not old.digests:
        same = all(now.sources.get(name, text) == text for name, text in old.sources.items())
        return [] if same else ["mapping"]
    names = sorted((old.digests.keys() | now.digests.keys()) - {"rows"})
    return [name for name in names if old.digests.get(name) != now.digests.get(name)]


def _shares(entry: DatasetRun) -> str:
    return " + ".join(f"{share.rows:,} rows to {share.split}" for share in entry.shares)


def _other_values(old_folder: Path, new_folder: Path, name: str) -> str | None:
    old, new = (pq.read_table(folder / name) for folder in (old_folder, new_folder))
    if old.shape != new.shape or old.column_names != new.column_names:
        return f"{name} would have other rows or columns."
    for column in old.column_names:
        if not old[column].equals(new[column]):
            pairs = zip(old[column].to_pylist(), new[column].to_pylist(), strict=True)
            row = next((n for n, pair in enumerate(pairs) if not _close(*pair)), None)
            if row is not None:
                return f"{column} of run {new['run_id'][row]} would have other values."
    return None


def _other_statistics(old: DatasetManifest, new: DatasetManifest) -> Iterator[str]:
    for channel, before in old.statistics.items():
        after = dict(new.statistics.get(channel) or {})
        if not all(_close(value, after.get(name)) for name, value in before):
            yield f"{channel} would have other values in train."


def _close(old: object, new: object) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=_ROUNDING, abs_tol=_ROUNDING)
    return old == new
