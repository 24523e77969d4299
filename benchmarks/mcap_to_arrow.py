"""MCAP to Arrow, all fields: simlog beside Rerun's reader. The target is twice as fast.

Needs the `bench` group. Both run in this process, in turns, after one pass that loads their code,
and keep all that they read.
"""

import math
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from measuring import figure, seconds
from rerun.chunk import McapReader
from synthetic_bag import CHECKED, drive, write_bag

from simlog import read_bag

MESSAGES = 300_000
ROUNDS = 7


def with_rerun(path):
    # Its reflection decoder is the one that gives every field.
    tables = {}
    for chunk in McapReader(path, decoders=["ros2_reflection"]).stream():
        if not chunk.is_static:
            tables.setdefault(str(chunk.entity_path), []).append(chunk.to_record_batch())
    return tables


def simlog_sums(tables):
    return {t: (len(tables[t]), pc.sum(tables[t][name]).as_py()) for t, name in CHECKED.items()}


def rerun_sums(tables):
    sums = {}
    for topic, name in CHECKED.items():
        column = next(n for n in tables[topic][0].schema.names if n.endswith(":message"))
        messages = pa.chunked_array(batch[column].flatten() for batch in tables[topic])
        sums[topic] = len(messages), pc.sum(pc.struct_field(messages, name.split("."))).as_py()
    return sums


def timed(read, path):
    began = time.perf_counter()
    read(path)
    return time.perf_counter() - began


def main():
    for work, varied, compression in (
        (f"All fields of {MESSAGES:,} messages", False, "none"),
        ("The same with varied sizes", True, "none"),
        ("The same with zstd", False, "zstd"),
    ):
        with tempfile.TemporaryDirectory() as folder:
            path = write_bag(Path(folder, "bench.mcap"), drive(MESSAGES, varied), compression)
            sums, peer_sums = simlog_sums(read_bag(path)), rerun_sums(with_rerun(path))
            for topic, (rows, total) in sums.items():
                assert rows == peer_sums[topic][0], (sums, peer_sums)
                assert math.isclose(total, peer_sums[topic][1], rel_tol=1e-9), (sums, peer_sums)
            rounds = [(timed(read_bag, path), timed(with_rerun, path)) for _ in range(ROUNDS)]
            wall, peer = map(min, zip(*rounds, strict=True))
            figure(work, seconds(wall), f"Rerun: {seconds(peer)}", peer / wall, at_least=2)


if __name__ == "__main__":
    main()
