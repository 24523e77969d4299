"""Markdown for the studies' reports."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simlog.logger.dataset.loading import Dataset

NA = "n/a"


@dataclass(frozen=True)
class Report:
    """A study's Markdown file, and its finding in a sentence or two."""

    path: Path
    verdict: str


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """The first `left` columns are aligned left, and the others right."""
    rule = ["---"] * left + ["--:"] * (len(headers) - left)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headers, rule, *rows))


def escaped(text: object) -> str:
    """A user's tag or folder name, with Markdown's special characters escaped."""
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(str(text).split()))


def mean_std(values: Iterable[float | None], paper: float | None = None) -> str:
    """Mean ± standard deviation over seeds, and the paper's figure in brackets."""
    known = np.array([value for value in values if value is not None])
    if not len(known):
        return NA
    mean = known.mean()
    digits = 4 if mean < 0.1 else 3 if mean < 1 else 2  # About three significant figures.
    text = f"{mean:.{digits}f}"
    if len(known) > 1:
        text += f" ± {known.std(ddof=1):.{digits}f}"
    return text if paper is None else f"{text} ({paper:.{4 if paper < 1 else 2}f})"


def split_sizes(dataset: Dataset) -> str:
    splits = dataset.manifest.splits.items()
    return ", ".join(f"{name} {s.rows:,} rows from {s.runs} runs" for name, s in splits if s.rows)
