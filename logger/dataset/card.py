"""A dataset's README: what is in it, for a person."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from simlog.logger.dataset.contact_sheet import CONTACT_SHEET
from simlog.logger.signals.fields import Ints
from simlog.schemas.dataset import DatasetManifest, Statistics
from simlog.schemas.recipe import SplitName
from simlog.schemas.tags import TagValue, tag_key

_BARS = "·▁▂▃▄▅▆▇█"
_LISTED = 20


def _text(value: object) -> str:
    """Users' text stays text: no markup, no HTML and no new table cell."""
    plain = " ".join(str(value).split())
    plain = plain.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", plain)


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    lines = ["| " + " | ".join(map(_text, row)) + " |" for row in (header, *rows)]
    rule = "|" + "---|" * len(header)
    return [f"## {title}", "", lines[0], rule, *lines[1:], ""] if len(lines) > 1 else []


def _bars(counts: Ints | None) -> str:
    if counts is None:
        return "constant"
    return "".join(_BARS[math.ceil(8 * math.sqrt(count / counts.max()))] for count in counts)


def _span(statistics: Statistics | None) -> str:
    return f"{statistics.min:.4g} to {statistics.max:.4g}" if statistics else ""


def write_card(
    manifest: DatasetManifest,
    statistics: dict[SplitName, dict[str, Statistics]],
    histograms: dict[str, Ints],
) -> str:
    total = sum(info.rows for info in manifest.splits.values())
    gravity = {True: " Accelerations feel gravity.", False: " Accelerations hold no gravity."}
    lines = [
        "# Dataset",
        "",
        f"{total:,} rows at {manifest.rate_hz:g} Hz from {len(manifest.runs):,} "
        f"run{'s' * (len(manifest.runs) != 1)}, split by {manifest.split_by}. "
        f"A row looks at most {manifest.latency_s:.3g} s ahead."
        f"{'' if manifest.gravity is None else gravity[manifest.gravity]} "
        "Units are SI and axes ISO 8855. `dataset.json` holds the recipe and traces every run.",
        "",
        *(f"- {_text(note)}" for note in manifest.notes),
        "",
    ]
    if "frame" in manifest.channels:
        lines += [f"![Frames from across train, with their controls]({CONTACT_SHEET})", ""]
    lines += _table(
        "Splits",
        ("split", "rows", "share", "runs"),
        ((n, f"{s.rows:,}", f"{s.rows / total:.1%}", s.runs) for n, s in manifest.splits.items()),
    )
    lines += _table(
        "Channels in train",
        ("channel", "unit", "mean", "std", "range", "histogram (square-root scale)"),
        (
            (
                n,
                manifest.units[n],
                f"{s.mean:.4g}",
                f"{s.std:.4g}",
                _span(s),
                _bars(histograms.get(n)),
            )
            for n, s in manifest.statistics.items()
        ),
    )
    lines += _table(
        "Ranges by split",
        ("channel", *statistics),
        ((n, *(_span(each.get(n)) for each in statistics.values())) for n in manifest.statistics),
    )
    lines += _table("Rows by tag", ("tag", "value", *manifest.splits), _rows_by_tag(manifest))
    lines += _table("Channels left out", ("channel", "reason"), manifest.skipped_channels.items())
    lines += _table(
        "Rows dropped",
        ("cause", "rows"),
        ((cause, f"{count:,}") for cause, count in dropped_rows(manifest).most_common()),
    )
    reasons: dict[str, list[str]] = {}
    for entry in manifest.left_out:
        name = entry.id if entry.episode is None else f"{entry.id}/{entry.episode}"
        reasons.setdefault(entry.reason, []).append(name)
    lines += _table(
        "Runs left out",
        ("reason", "runs", "such as"),
        ((reason, len(ids), ", ".join(ids[:3])) for reason, ids in reasons.items()),
    )
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines))


def dropped_rows(manifest: DatasetManifest) -> Counter[str]:
    dropped: Counter[str] = Counter()
    for run in manifest.runs:
        dropped.update(run.dropped)
    return dropped


def _rows_by_tag(manifest: DatasetManifest) -> Iterable[Sequence[object]]:
    counts: dict[str, dict[TagValue, Counter[str]]] = {}
    for run in manifest.runs:
        for share in run.shares:
            for name, value in (run.tags | share.tags).items():
                counts.setdefault(name, {}).setdefault(value, Counter())[share.split] += share.rows
    for name, values in sorted(counts.items()):
        if len(values) > _LISTED:
            yield name, f"{len(values)} values", *[""] * len(manifest.splits)
            continue
        for value in sorted(values, key=tag_key):
            yield name, value, *(f"{values[value][split]:,}" for split in manifest.splits)
