"""Markdown for the studies' reports."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simlog.logger.dataset.loading import Dataset
from simlog.trainers.studies.bench import Result
from simlog.trainers.studies.folder import write_text

NA = "n/a"


@dataclass(frozen=True)
class Report:
    """A study's Markdown file, and its finding in a sentence or two."""

    path: Path
    verdict: str

    @classmethod
    def write(cls, path: Path, parts: Iterable[str], verdict: str) -> "Report":
        write_text(path, "\n\n".join(filter(None, parts)) + "\n")
        return cls(path, verdict)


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


def per_seed(
    results: Sequence[Result], split: str, output: str, name: str = "rmse_deg"
) -> list[float]:
    """One metric of one output, for each seed that has it."""
    values = (result.figure(split, output, name) for result in results)
    return [value for value in values if value is not None]


def split_sizes(dataset: Dataset) -> str:
    splits = dataset.manifest.splits.items()
    return ", ".join(f"{name} {s.rows:,} rows from {s.runs} runs" for name, s in splits if s.rows)
