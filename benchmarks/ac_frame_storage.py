"""Bytes on disk for each frame at 320x180, with their PSNR, beside a folder of PNG files.

    python benchmarks/run.py ac_frame_storage [FOLDER ...]

The default folders are the real sample frames. They pass the recorder's own encoder and store,
and are read back from Parquet. The samples are JPEG already, and scaling them smooths them, so
give a folder of the game's own screenshots to see what its sharper pictures take.
"""

import io
import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import figure
from PIL import Image, ImageOps

from simlog.logger.bridges.assetto.feed import GameState, Session
from simlog.logger.bridges.assetto.frames import STREAM, Frames, encode
from simlog.logger.bridges.assetto.layouts import CAR_INFO
from support.game_storing import SessionRecorder

SAMPLES = Path(__file__).resolve().parents[2] / "shared/samples/images"
TARGET_KB = 19


def stored(pictures, logs):
    feed = GameState()
    feed.begin(Session("ac", "car", "track", ""), {"car": CAR_INFO}, counted=False)
    recorder = SessionRecorder(feed.buffers[0], logs, "udp", frames=Frames())
    for number, picture in enumerate(pictures):
        moment = feed.step("car", bytes(CAR_INFO.size), number, 10**8, 0, (0, 0))
        moment.buffer.add(
            STREAM, moment, (encode(picture), "jpeg", 0, moment.t_sim_ns, moment.t_receive_ns, 0)
        )
        recorder.flush()
    return recorder.close("complete")


def png_bytes(picture):
    file = io.BytesIO()
    picture.save(file, "png")
    return file.tell()


def main():
    for folder in map(Path, sys.argv[1:] or (SAMPLES / "udacity", SAMPLES / "donkey")):
        files = sorted(
            path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".png")
        )
        pictures = [
            ImageOps.fit(Image.open(path).convert("RGB"), Frames().pixels) for path in files
        ]
        with tempfile.TemporaryDirectory() as logs:
            run = stored(pictures, Path(logs))
            parts = (run.folder / "streams" / run.manifest.streams[STREAM].folder).iterdir()
            kb = sum(part.stat().st_size for part in parts) / len(pictures) / 1000
            images = run.stream(STREAM)["image"].to_list()
        errors = [
            np.mean((np.asarray(Image.open(io.BytesIO(image)), float) - np.asarray(picture)) ** 2)
            for image, picture in zip(images, pictures, strict=True)
        ]
        psnr = 10 * np.log10(255**2 / np.array(errors))
        png_kb = np.mean([png_bytes(picture) for picture in pictures]) / 1000
        figure(
            f"A 320x180 frame of the samples `{folder.name}`",
            f"{kb:.1f} kB at a PSNR of {psnr.mean():.1f} dB",
            f"PNG: {png_kb:.0f} kB",
            kb,
            at_most=TARGET_KB,
            unit=" kB",
        )


if __name__ == "__main__":
    main()
