"""From a frame's pixels to controls: `driver` beside the paper's ResNet-18 in eager PyTorch.

    python benchmarks/run.py frame_to_control [FRAMES]

Both take the real Udacity samples, one at a time, at the camera's 320x180 and at the game's
1280x720. Each time includes resizing and normalizing. The peer may use every core.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from measuring import figure, seconds
from PIL import Image

import simlog
from simlog.trainers.driving import load_policy
from simlog.trainers.driving.resnet import PaperResNet

TARGET = 5
SAMPLES = Path(__file__).resolve().parents[2] / "shared/samples/images/udacity"


def main(count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simlog.import_paths([SAMPLES], logs=folder / "logs")
        dataset = simlog.build_dataset("ignition", out=folder / "set", logs=folder / "logs")
        policy = load_policy(simlog.train(dataset, out=folder / "model", settings={"epochs": 1}))
    resnet = PaperResNet().eval()

    @torch.inference_mode()
    def peer(frame, speed):
        gray = Image.fromarray(frame).convert("L").resize((320, 180), Image.Resampling.BILINEAR)
        outputs = resnet(torch.tensor(np.array(gray))[None, None].float(), torch.tensor([speed]))
        return resnet.controls(outputs)[0].tolist()

    paths = sorted(SAMPLES.glob("IMG/*.jpg"))[:count]
    for size in ((320, 180), (1280, 720)):
        frames = [np.array(Image.open(path).resize(size)) for path in paths]
        medians = []
        for act in (peer, policy.act):
            times = []
            for frame in frames:
                start = time.perf_counter()
                controls = act(frame, 20.0)
                times.append(time.perf_counter() - start)
                assert len(controls) == 3 and np.isfinite(controls).all()
            medians.append(float(np.median(times[3:])))
        peer_s, simlog_s = medians
        work = f"From a {size[0]}x{size[1]} frame, resizing included"
        eager = f"ResNet-18, eager: {seconds(peer_s)}"
        figure(work, seconds(simlog_s), eager, peer_s / simlog_s, at_least=TARGET)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 150)
