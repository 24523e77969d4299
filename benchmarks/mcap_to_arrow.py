"""MCAP to Arrow, all fields: simlog beside Rerun's reader. The target is twice as fast.

    python benchmarks/mcap_to_arrow.py [--messages N]      (needs the `bench` group)

Both run in this process, after one pass that loads their code, and keep all that they read.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from rerun.chunk import McapReader
from synthetic_bag import CHECKED, write_bag

from simlog.logger.files.bags.importer import read_bag

TARGET = 2.0


def with_simlog(path):
    return read_bag(path)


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


def best_of(read, path, repeats=5):
    """The least wall and CPU seconds."""
    walls, cpus = [], []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        read(path)
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    return min(walls), min(cpus)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=300_000)
    messages = parser.parse_args().messages
    cases = {"plain": {}, "varied sizes": {"varied": True}, "zstd": {"compression": "zstd"}}
    for label, options in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "bench.mcap")
            write_bag(path, messages, **options)
            ours, theirs = simlog_sums(with_simlog(path)), rerun_sums(with_rerun(path))
            for topic, (rows, total) in ours.items():
                assert rows == theirs[topic][0], (ours, theirs)
                assert math.isclose(total, theirs[topic][1], rel_tol=1e-9), (ours, theirs)
            (wall, cpu), (peer_wall, peer_cpu) = (
                best_of(f, path) for f in (with_simlog, with_rerun)
            )
            print(
                f"{label}, {messages:,} messages, {path.stat().st_size / 1e6:.0f} MB:"
                f" simlog {wall:.3f} s (CPU {cpu:.3f}),"
                f" Rerun {peer_wall:.3f} s (CPU {peer_cpu:.3f});"
                f" {peer_wall / wall:.1f}x (CPU {peer_cpu / cpu:.1f}x), target {TARGET:g}x"
            )


if __name__ == "__main__":
    main()
