"""Five epochs of shuffled batches of frames, beside a folder of JPEG files read with Pillow.

    python benchmarks/run.py frame_loader [FRAMES]

Frames are the real Udacity samples at 320x180, each moved a little so that no two are equal.
simlog's time includes building its cache. The peer is a PyTorch Dataset under a DataLoader, at
the faster of no workers and one for each core.
"""

import io
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from measuring import figure
from PIL import Image

import simlog
from simlog.schemas.run import StreamInfo
from support.runs import sim, store, ticks, wander

ROOT = Path(__file__).resolve().parents[1]
TARGET, EPOCHS, BATCH = 2, 5, 64


class Folder(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        pixels = np.array(Image.open(self.paths[index]))
        return torch.from_numpy(pixels).permute(2, 0, 1), torch.zeros(1)


def epochs(make_loader):
    start, total = time.perf_counter(), 0
    loader = make_loader()
    for _ in range(EPOCHS):
        total += sum(int(images[:, :, 90, 160].sum()) for images, _ in loader)
    return time.perf_counter() - start, total


def main(count):
    samples = sorted((ROOT.parent / "shared/samples/images/udacity/IMG").glob("*.jpg"))
    images = [Image.open(path).resize((320, 180)) for path in samples]
    with tempfile.TemporaryDirectory() as name:
        folder, encoded = Path(name), []
        for index in range(count):
            moved = images[index % len(images)].rotate(0, translate=(index // len(images), 0))
            moved.save(file := io.BytesIO(), "JPEG", quality=85)
            encoded.append(file.getvalue())
            (folder / f"{index}.jpg").write_bytes(encoded[-1])
        t = ticks(count / 10 + 2, 10)
        streams = {"car": sim(t, steering_input=wander(t, 0)), "camera": sim(t[10 : 10 + count])}
        streams["camera"]["frame"] = encoded
        store(folder / "logs", streams, infos={"camera": StreamInfo(kind="frames")})
        recipe = {"rate": 10, "split": {"train": 1}}
        dataset = simlog.build_dataset(recipe, out=folder / "set", logs=folder / "logs")

        files = Folder(list(folder.glob("*.jpg")))
        peer_s, expected = min(
            epochs(lambda n=n: torch.utils.data.DataLoader(files, BATCH, True, num_workers=n))
            for n in (0, os.cpu_count())
        )
        simlog_s, total = epochs(
            lambda: simlog.FrameDataset(dataset, targets=["steering_input"]).batches(BATCH)
        )
    assert total == expected
    rates = [f"{EPOCHS * count / seconds:,.0f} frames/s" for seconds in (peer_s, simlog_s)]
    work = "Five shuffled epochs, building the cache included"
    figure(work, rates[1], f"JPEG files and Pillow: {rates[0]}", peer_s / simlog_s, at_least=TARGET)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
