"""A dataset's README: a summary of its contents."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import pyarrow as pa

from simlog.logger.dataset.contact_sheet import CONTACT_SHEET
from simlog.logger.signals.fields import Ints
from simlog.schemas.dataset import DatasetManifest, Statistics
from simlog.schemas.recipe import SplitName
from simlog.schemas.tags import TagValue, tag_key

_BARS = "·▁▂▃▄▅▆▇█"
_MAX_TAG_VALUES = 20
_HUGGING_FACE_TYPES = {"binary": "image", "double": "float64"}


def _escaped(value: object) -> str:
    """Escape a user's text, so that it adds no markup, HTML or table cell."""
    plain = " ".join(str(value).split())
    plain = plain.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", plain)


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    lines = ["| " + " | ".join(map(_escaped, row)) + " |" for row in (header, *rows)]
    rule = "|" + "---|" * len(header)
    return [f"## {title}", "", lines[0], rule, *lines[1:], ""] if len(lines) > 1 else []


def _bars(counts: Ints | None) -> str:
    if counts is None:
        return "constant"
    return "".join(_BARS[math.ceil(8 * math.sqrt(count / counts.max()))] for count in counts)


def _range(statistics: Statistics | None) -> str:
    return f"{statistics.min:.4g} to {statistics.max:.4g}" if statistics else ""


def _front_matter(manifest: DatasetManifest, schema: pa.Schema) -> list[str]:
    """The YAML by which Hugging Face's `load_dataset` finds the splits and decodes the pictures."""
    lines = ["---", "configs:", "- config_name: default", "  data_files:"]
    for name, split in manifest.splits.items():
        if split.rows:  # It refuses an empty split.
            lines.append(f'  - {{split: {name}, path: "{name}/part-*.parquet"}}')
    if "frame" in manifest.channels:
        lines += ["dataset_info:", "  features:"]
        for field in schema:
            quoted, dtype = json.dumps(field.name, ensure_ascii=False), str(field.type)
            lines.append(f"  - {{name: {quoted}, dtype: {_HUGGING_FACE_TYPES.get(dtype, dtype)}}}")
    return [*lines, "---", ""]


def write_card(
    manifest: DatasetManifest,
    schema: pa.Schema,
    statistics: dict[SplitName, dict[str, Statistics]],
    histograms: dict[str, Ints],
) -> str:
    total = sum(info.rows for info in manifest.splits.values())
    runs = "1 run" if len(manifest.runs) == 1 else f"{len(manifest.runs):,} runs"
    gravity = {True: " Accelerations include gravity.", False: " Accelerations hold no gravity."}
    lines = [
        *_front_matter(manifest, schema),
        "# Dataset",
        "",
        f"{total:,} rows at {manifest.rate_hz:g} Hz from {runs}, split by {manifest.split_by}. "
        f"A row looks at most {manifest.latency_s:.3g} s ahead."
        f"{'' if manifest.gravity is None else gravity[manifest.gravity]} "
        "Units are SI and axes ISO 8855. `dataset.json` holds the recipe and traces every run.",
        "",
        *(f"- {_escaped(note)}" for note in manifest.notes),
        "",
    ]
    if "frame" in manifest.channels:
        lines += [f"![Frames from across train, with their controls]({CONTACT_SHEET})", ""]
    lines += _table(
        "Splits",
        ("split", "rows", "share", "runs"),
        ((n, f"{s.rows:,}", f"{s.rows / total:.1%}", s.runs) for n, s in manifest.splits.items()),
    )
    channels, ranges = [], []
    for name, train in manifest.statistics.items():
        unit, mean, std = manifest.units[name], f"{train.mean:.4g}", f"{train.std:.4g}"
        channels.append((name, unit, mean, std, _range(train), _bars(histograms.get(name))))
        ranges.append((name, *(_range(split.get(name)) for split in statistics.values())))
    header = ("channel", "unit", "mean", "std", "range", "histogram (square-root scale)")
    lines += _table("Channels in train", header, channels)
    custom = (
        (c.name, c.resample, c.mirror or "unknown", c.meaning) for c in manifest.custom.values()
    )
    lines += _table(
        "Custom and extra channels", ("channel", "resampling", "mirror", "meaning"), custom
    )
    lines += _table("Ranges by split", ("channel", *statistics), ranges)
    lines += _table("Rows by tag", ("tag", "value", *manifest.splits), _rows_by_tag(manifest))
    lines += _table("Channels left out", ("channel", "reason"), manifest.skipped_channels.items())
    dropped = [(cause, f"{count:,}") for cause, count in dropped_rows(manifest).most_common()]
    lines += _table("Rows dropped", ("cause", "rows"), dropped)
    reasons: dict[str, list[str]] = {}
    for entry in manifest.left_out:
        name = entry.id if entry.episode is None else f"{entry.id}/{entry.episode}"
        reasons.setdefault(entry.reason, []).append(name)
    left_out = [(reason, len(ids), ", ".join(ids[:3])) for reason, ids in reasons.items()]
    lines += _table("Runs left out", ("reason", "runs", "such as"), left_out)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines))


def dropped_rows(manifest: DatasetManifest) -> Counter[str]:
    return sum((Counter(run.dropped) for run in manifest.runs), Counter())


def _rows_by_tag(manifest: DatasetManifest) -> Iterable[Sequence[object]]:
    counts: dict[str, dict[TagValue, Counter[str]]] = {}
    for run in manifest.runs:
        for share in run.shares:
            for name, value in (run.tags | share.tags).items():
                counts.setdefault(name, {}).setdefault(value, Counter())[share.split] += share.rows
    for name, values in sorted(counts.items()):
        if len(values) > _MAX_TAG_VALUES:
            yield name, f"{len(values)} values", *[""] * len(manifest.splits)
            continue
        for value in sorted(values, key=tag_key):
            yield name, value, *(f"{values[value][split]:,}" for split in manifest.splits)
