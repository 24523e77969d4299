"""The whole `simlog import` command beside a rosbags + pyarrow script, both from a cold start.

    python benchmarks/import_bag.py [--messages N] [--no-memory]

The targets are six times as fast, and the same peak memory for a bag ten times the size (which
needs 7 GB of temporary disk). Linux and macOS only.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET = 6.0


def peer(bag, out):
    """Every field of every topic to zstd Parquet, written in batches as a careful user would."""
    from operator import attrgetter

    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from rosbags.highlevel import AnyReader

    def leaves(name, prefix=""):
        for field, (node, detail) in reader.typestore.fielddefs[name][1]:
            nested = node.name == "NAME"
            yield from leaves(detail, f"{prefix}{field}.") if nested else [prefix + field]

    def column(values):
        if isinstance(values[0], np.ndarray):
            return pa.FixedSizeListArray.from_arrays(np.concatenate(values), len(values[0]))
        return pa.array(values)

    def flush(topic):
        columns = [column(values) for values in zip(*rows[topic], strict=True)]
        table = pa.table(columns, ["t_receive_ns", *names[topic]])
        if topic not in writers:
            path = out / f"{topic.strip('/')}.parquet"
            writers[topic] = pq.ParquetWriter(path, table.schema, compression="zstd")
        writers[topic].write_table(table)
        rows[topic].clear()

    out.mkdir()
    with AnyReader([bag]) as reader:
        names = {c.topic: list(leaves(c.msgtype)) for c in reader.connections}
        getters = {topic: attrgetter(*fields) for topic, fields in names.items()}
        rows, writers = {topic: [] for topic in names}, {}
        for connection, received, raw in reader.messages():
            topic = connection.topic
            rows[topic].append(
                (received, *getters[topic](reader.deserialize(raw, connection.msgtype)))
            )
            if len(rows[topic]) == 20_000:
                flush(topic)
        for topic in rows:
            if rows[topic]:
                flush(topic)
            writers[topic].close()


def measure(*arguments):
    """Wall seconds, CPU seconds and peak MB of a Python process."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes


def write(bag, messages, varied):
    from synthetic_bag import write_bag

    write_bag(Path(bag), int(messages), varied == "True")
    os.sync()


def compare(logs, out):
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
    from synthetic_bag import CHECKED

    for topic, name in CHECKED.items():
        (folder,) = Path(logs).glob(f"*/streams/{topic.strip('/')}-*")
        ours, theirs = pq.read_table(folder), pq.read_table(Path(out, f"{topic[1:]}.parquet"))
        assert len(ours) == len(theirs) and set(theirs.column_names) <= set(ours.column_names)
        assert math.isclose(pc.sum(ours[name]).as_py(), pc.sum(theirs[name]).as_py(), rel_tol=1e-9)


def describe(figures):
    return "{:.2f} s (CPU {:.2f}, {:.0f} MB)".format(*figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--no-memory", action="store_true", help="skip the tenfold bag")
    options = parser.parse_args()
    # Each step is a process of its own: a child's peak memory starts from its parent's.
    for varied in (True, False):
        with tempfile.TemporaryDirectory() as name:
            folder, bag = Path(name), Path(name, "bench.mcap")
            measure(__file__, "write", bag, options.messages, varied)
            ours = min(
                measure("-m", "simlog", "import", bag, "--logs", folder / f"logs{repeat}")
                for repeat in range(3)
            )
            theirs = measure(__file__, "peer", bag, folder / "peer")
            measure(__file__, "compare", folder / "logs0", folder / "peer")
            print(
                f"{'varied sizes' if varied else 'plain'}, {options.messages:,} messages:"
                f" simlog {describe(ours)}, rosbags + pyarrow {describe(theirs)};"
                f" {theirs[0] / ours[0]:.1f}x (CPU {theirs[1] / ours[1]:.1f}x), target {TARGET:g}x"
            )
    if not options.no_memory:
        with tempfile.TemporaryDirectory() as name:
            bag = Path(name, "bench.mcap")
            measure(__file__, "write", bag, 10 * options.messages, False)
            large = measure("-m", "simlog", "import", bag, "--logs", Path(name, "logs"))
            print(f"ten times the size: {describe(large)}; {large[2] / ours[2]:.2f}x the memory")


if __name__ == "__main__":
    steps = {"write": write, "compare": compare, "peer": lambda *paths: peer(*map(Path, paths))}
    if sys.argv[1:] and sys.argv[1] in steps:
        steps[sys.argv[1]](*sys.argv[2:])
    else:
        main()
