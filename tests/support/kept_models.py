"""The models of tests/product/format-1, which that format's first code trained and wrote.

A driving model's weights take 1 to 45 MB. So that they can be kept, each large tensor repeats a
few of its trained values, and the file is compressed. `paper-cnn` differs from `paper-cnn-speed`
by one input, and is not kept. predictions.json is what that same code gave for these files.
"""

import lzma
import shutil
from pathlib import Path

KEPT = Path(__file__).parents[1] / "product/format-1/models"


def unpack(name, parent):
    folder = shutil.copytree(KEPT / name, parent / name)
    for path in folder.glob("*.xz"):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
    return folder
