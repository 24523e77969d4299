"""Drives with a known truth, and the files that loggers would write of them."""

import io
import json
import struct

import numpy as np
from PIL import Image

from simlog.logger.importers.importing import import_paths


def imported(path, logs, mapping=None):
    return import_paths(path, logs, mapping).check().runs[0]


def wander(times, seed):
    """A smooth signal that never repeats itself."""
    random = np.random.default_rng(seed)
    hertz, phases = random.uniform(0.02, 0.7, 40), random.uniform(0, 2 * np.pi, 40)
    return np.sin(2 * np.pi * np.outer(times, hertz) + phases).sum(axis=1) / np.sqrt(20)


def write_csv(path, columns):
    rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
    path.write_text("\n".join(",".join(map(str, row)) for row in (columns, *rows)) + "\n")
    return path


def jpeg(shade):
    Image.new("RGB", (16, 8), (shade,) * 3).save(data := io.BytesIO(), "JPEG")
    return data.getvalue()


def write_tub(folder, count, more=lambda n: {}):
    """A Donkey Car tub at 20 Hz. `more` gives a record's other fields."""
    (folder / "images").mkdir(parents=True)
    (folder / "manifest.json").write_text('["user/angle"]\n{"deleted_indexes": []}\n')
    with (folder / "catalog_0.catalog").open("w") as catalog:
        for n in range(count):
            record = {"_index": n, "_timestamp_ms": 50 * n, "cam/image_array": f"{n}.jpg"}
            print(json.dumps(record | {"user/angle": np.sin(n / 9) / 2} | more(n)), file=catalog)
            (folder / "images" / f"{n}.jpg").write_bytes(jpeg(20 + n % 200))
    return folder


def write_ld(path, channels, driver=b"Jo Driver"):
    """`channels` are (name, unit, rate, samples, (shift, multiplier, scale, decimals))."""
    head = bytearray(2048)
    struct.pack_into("<I4xI", head, 0, 0x40, len(head))
    struct.pack_into("64s64s64x64s", head, 158, driver, b"Kart", b"Ring")
    records, data = b"", b""
    start = len(head) + 124 * len(channels)
    for at, (name, unit, rate, samples, scaling) in enumerate(channels):
        following = len(head) + 124 * (at + 1) if at + 1 < len(channels) else 0
        family = 7 if samples.dtype.kind == "f" else 3
        fields = (following, start + len(data), len(samples), family, samples.itemsize, rate)
        texts = (name.encode(), b"", unit.encode())
        records += struct.pack("<4xIII2xHHHhhhh32s8s12s40x", *fields, *scaling, *texts)
        data += samples.tobytes()
    path.write_bytes(head + records + data)
    return path
