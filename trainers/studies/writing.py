"""Markdown for the studies' reports."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simlog.logger.dataset.loading import Dataset
from simlog.trainers.studies.bench import Result
from simlog.trainers.studies.folder import table as table
from simlog.trainers.studies.folder import write_text

NOTHING = "n/a"


@dataclass(frozen=True)
class Report:
    """A study's Markdown file, and its finding in a sentence or two."""

    path: Path
    verdict: str


def escaped(text: object) -> str:
    """A user's tag or folder name, as text."""
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(str(text).split()))


def spread(values: Iterable[float | None], paper: float | None = None) -> str:
    """Mean ± standard deviation over seeds, and the paper's figure in brackets."""
    known = np.array([value for value in values if value is not None])
    if not len(known):
        return NOTHING
    digits = 4 if known.mean() < 0.1 else 3 if known.mean() < 1 else 2
    text = f"{known.mean():.{digits}f}"
    text += f" ± {known.std(ddof=1):.{digits}f}" if len(known) > 1 else ""
    return text if paper is None else f"{text} ({paper:.{4 if paper < 1 else 2}f})"


def figures(
    results: Sequence[Result], split: str, output: str, name: str = "rmse_deg"
) -> list[float]:
    found = (each.figure(split, output, name) for each in results)
    return [value for value in found if value is not None]


def sizes(dataset: Dataset) -> str:
    splits = dataset.manifest.splits.items()
    return ", ".join(f"{name} {s.rows:,} rows from {s.runs} runs" for name, s in splits if s.rows)


def write_report(path: Path, parts: Iterable[str], verdict: str) -> Report:
    write_text(path, "\n\n".join(filter(None, parts)) + "\n")
    return Report(path, verdict)
