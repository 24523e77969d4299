"""A competent pandas script for what `simlog build-dataset` does.

    python benchmarks/dataset_peer.py LOGS OUT CHANNEL...

It reads only the columns that it needs, sorts them, splits at gaps, low-passes, aligns at 20 Hz,
splits by run, and writes Parquet, statistics and histograms. It looks for no copies, episodes or
faults, and does not sync what it writes.
"""

import json
import sys
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage, signal

PERIOD = 50_000_000


def resample(frame, time):
    frame = frame.sort_values(time, kind="stable")
    t = frame.pop(time).to_numpy()
    step = np.median(np.diff(t))
    half = round(2 * PERIOD / step)
    taps = signal.firwin(2 * half + 1, 8, fs=1e9 / step, window=("kaiser", 2))
    pieces = []
    for rows in np.split(np.arange(len(t)), np.flatnonzero(np.diff(t) > 3.5 * step) + 1):
        first, last = t[rows[0]], t[rows[-1]]
        grid = np.arange(-(-first // PERIOD) + 2, last // PERIOD - 1) * PERIOD
        smooth = ndimage.convolve1d(frame.to_numpy()[rows], taps, axis=0, mode="nearest")
        columns = [np.interp(grid - first, t[rows] - first, column) for column in smooth.T]
        pieces.append(pd.DataFrame(dict(zip(frame, columns, strict=True)), index=grid))
    return pd.concat(pieces)


def main(logs, out, channels):
    splits = defaultdict(list)
    for path in sorted(logs.glob("*/run.json")):
        run = json.loads(path.read_text())
        time, streams = f"t_{run['time']['clock']}_ns", defaultdict(dict)
        for name in channels:
            stream, field = run["mapping"]["channels"][name]["from"].split(":")
            streams[run["streams"][stream]["folder"]][field] = name
        parts = []
        for folder, names in streams.items():
            file = path.parent / "streams" / folder / "000000.parquet"
            frame = pd.read_parquet(file, columns=[time, *names]).rename(columns=names)
            parts.append(resample(frame, time))
        rows = pd.concat(parts, axis=1, join="inner").rename_axis("t_ns").reset_index()
        tags = {f"tag.{name}": value for name, value in run["tags"].items()}
        place = zlib.crc32(run["id"].encode()) / 2**32
        split = "train" if place < 0.7 else "validation" if place < 0.85 else "test"
        splits[split].append(rows.assign(run_id=run["id"], episode=0, **tags))
    for split, frames in splits.items():
        rows = pd.concat(frames, ignore_index=True)
        (out / split).mkdir(parents=True, exist_ok=True)
        rows.to_parquet(out / split / "part.parquet")
        if split == "train":
            described = rows[channels].agg(["mean", "std", "min", "max"]).to_dict()
            for name in channels:
                described[name]["histogram"] = np.histogram(rows[name], 24)[0].tolist()
            (out / "dataset.json").write_text(json.dumps(described))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
