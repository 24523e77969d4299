"""One picture of frames from across a dataset, each with its controls."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CONTACT_SHEET = "contact-sheet.jpg"
_COLUMNS, _ROWS, _WIDTH, _CAPTION = 6, 4, 240, 16
_LABELS = {
    "steering_wheel_angle": "wheel",
    "steering_input": "steer",
    "throttle": "gas",
    "brake": "brake",
}


def _spread(files: Sequence[Path], rows: int, columns: list[str]) -> Iterator[dict[str, Any]]:
    wanted = np.unique(np.linspace(0, rows - 1, _COLUMNS * _ROWS).astype(int))
    passed = 0
    for path in files:
        with pa.OSFile(str(path)) as source:
            file = pq.ParquetFile(source)
            for group in range(file.num_row_groups):
                size = file.metadata.row_group(group).num_rows
                inside = wanted[(wanted >= passed) & (wanted < passed + size)] - passed
                if len(inside):
                    yield from file.read_row_group(group, columns).take(inside).to_pylist()
                passed += size


def write_contact_sheet(path: Path, files: Sequence[Path], rows: int, channels: list[str]) -> None:
    from PIL import Image, ImageDraw, ImageOps

    labels = {name: label for name, label in _LABELS.items() if name in channels}
    shown = list(_spread(files, rows, ["frame", *labels]))
    images = [Image.open(io.BytesIO(row["frame"])).convert("RGB") for row in shown]
    height = min(2 * _WIDTH, max(1, _WIDTH * images[0].height // images[0].width))
    lines = -(-len(images) // _COLUMNS)
    sheet = Image.new("RGB", (_COLUMNS * _WIDTH, lines * (height + _CAPTION)))
    pen = ImageDraw.Draw(sheet)
    for index, (row, image) in enumerate(zip(shown, images, strict=True)):
        left, top = index % _COLUMNS * _WIDTH, index // _COLUMNS * (height + _CAPTION)
        sheet.paste(ImageOps.pad(image, (_WIDTH - 2, height)), (left, top))
        values = (f"{label} {row[n]:.2f}" for n, label in labels.items() if row[n] is not None)
        pen.text((left + 2, top + height + 1), "  ".join(values), fill="white")
    sheet.save(path, quality=85)
