"""The models of tests/product/format-1, which that format's first code trained and wrote.

A driving model's weights take 1 to 45 MB. So that they can be kept, each large tensor repeats a
few of its trained values, and the file is compressed. `paper-cnn` differs from `paper-cnn-speed`
by one input, and is not kept. predictions.json is what that same code gave for these files.
"""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save

from support.fuzzing import mutate

KEPT = Path(__file__).parents[1] / "product/format-1/models"
ODD = [None, True, 0, -1, 0.5, 10**6, 10**30, 1e300, "", "x", "roll", "frame", [], {}, [0], ["ay"]]


def unpack(name, parent):
    folder = shutil.copytree(KEPT / name, parent / name)
    for path in folder.glob("*.xz"):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
    return folder


def edit(data, rng):
    """Most mutations of JSON no longer parse, so this also swaps one value for an odd one."""
    if rng.random() < 0.2:
        return mutate(data, rng)
    node = whole = json.loads(data)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85):
            break
        node = node[key]
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(ODD)
    return json.dumps(whole).encode()


def reshape(data, rng):
    """The same for safetensors: one array goes, or gets another shape or type."""
    if rng.random() < 0.3:
        return mutate(data, rng)
    arrays = load(data)
    array = arrays.pop(name := rng.choice(sorted(arrays)))
    shape = [rng.choice([0, 1, 3, *array.shape]) for _ in range(rng.randrange(4))]
    odd = [np.ones(shape, rng.choice("fdi?")), array * np.nan, array.astype("i1"), array.T.copy()]
    return save(arrays | ({} if rng.random() < 0.2 else {name: rng.choice(odd)}))
