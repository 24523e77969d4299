"""One picture of frames from across a dataset, each with its controls."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from simlog.logger.dataset.loading import open_parquet

CONTACT_SHEET = "contact-sheet.jpg"
_COLUMNS, _ROWS, _WIDTH_PX, _CAPTION_PX = 6, 4, 240, 16
_LABELS = {
    "steering_wheel_angle": "wheel",
    "steering_input": "steer",
    "throttle": "gas",
    "brake": "brake",
}


def _even_sample(files: Sequence[Path], rows: int, columns: list[str]) -> Iterator[dict[str, Any]]:
    wanted = np.unique(np.linspace(0, rows - 1, _COLUMNS * _ROWS).astype(int))
    offset = 0
    for path in files:
        with open_parquet(path) as file:
            for group in range(file.num_row_groups):
                size = file.metadata.row_group(group).num_rows
                inside = wanted[(wanted >= offset) & (wanted < offset + size)] - offset
                if len(inside):
                    yield from file.read_row_group(group, columns).take(inside).to_pylist()
                offset += size


def write_contact_sheet(path: Path, files: Sequence[Path], rows: int, channels: list[str]) -> None:
    from PIL import Image, ImageDraw, ImageOps

    labels = {name: label for name, label in _LABELS.items() if name in channels}
    shown = list(_even_sample(files, rows, ["frame", *labels]))
    images = [Image.open(io.BytesIO(row["frame"])).convert("RGB") for row in shown]
    height = min(2 * _WIDTH_PX, max(1, _WIDTH_PX * images[0].height // images[0].width))
    lines = -(-len(images) // _COLUMNS)
    sheet = Image.new("RGB", (_COLUMNS * _WIDTH_PX, lines * (height + _CAPTION_PX)))
    draw = ImageDraw.Draw(sheet)
    for index, (row, image) in enumerate(zip(shown, images, strict=True)):
        left, top = index % _COLUMNS * _WIDTH_PX, index // _COLUMNS * (height + _CAPTION_PX)
        sheet.paste(ImageOps.pad(image, (_WIDTH_PX - 2, height)), (left, top))
        values = (f"{label} {row[n]:.2f}" for n, label in labels.items() if row[n] is not None)
        draw.text((left + 2, top + height + 1), "  ".join(values), fill="white")
    sheet.save(path, quality=85)
