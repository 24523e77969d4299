"""The whole `simlog import` command beside a rosbags + pyarrow script, both from a cold start.

The bag holds noise, so the check tries every fault on it, and takes longer than on a sound drive.
The bag of ten times the size needs 7 GB of temporary disk; `--no-memory` leaves it out.
"""

import math
import os
import sys
import tempfile
from pathlib import Path

from measuring import command, figure, run, seconds

MESSAGES = 1_000_000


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


def write(folder, messages, varied=False, ros1=False):
    from ros1_to_arrow import write_ros1
    from synthetic_bag import drive, write_bag

    sent = drive(messages, varied)
    bag = write_ros1(folder / "a.bag", sent, "none") if ros1 else write_bag(folder / "a.mcap", sent)
    os.sync()
    return bag


def compare(logs, out):
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
    from synthetic_bag import CHECKED

    for topic, name in CHECKED.items():
        (folder,) = Path(logs).glob(f"*/streams/{topic.strip('/')}-*")
        table, peer = pq.read_table(folder), pq.read_table(Path(out, f"{topic[1:]}.parquet"))
        missing = set(peer.column_names) - set(table.column_names) - {"header.seq"}  # `_sequence`
        assert len(table) == len(peer) and not missing
        assert math.isclose(pc.sum(table[name]).as_py(), pc.sum(peer[name]).as_py(), rel_tol=1e-9)


def main():
    peak_mb = None
    for work, varied, ros1 in (
        ("The whole command, 1 million messages", False, False),
        ("The same with messages of varied sizes", True, False),
        ("A ROS 1 bag of 1 million messages", False, True),
    ):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            bag = write(folder, MESSAGES, varied, ros1)
            cost = min(command("import", bag, "--logs", folder / f"logs{n}") for n in range(3))
            unchecked = command("import", bag, "--logs", folder / "unchecked", "--json")
            peer_cost = run(sys.executable, __file__, "peer", bag, folder / "peer")
            compare(folder / "logs0", folder / "peer")
        peer_s, ratio = (
            f"rosbags and pyarrow: {seconds(peer_cost.wall_s)}",
            peer_cost.wall_s / cost.wall_s,
        )
        figure(work, seconds(cost.wall_s), peer_s, ratio, at_least=6)
        ratio = peer_cost.wall_s / unchecked.wall_s
        figure("The same with `--json`, unchecked", seconds(unchecked.wall_s), peer_s, ratio)
        peak_mb = peak_mb or cost.peak_mb
    if "--no-memory" not in sys.argv:
        with tempfile.TemporaryDirectory() as name:
            large = command(
                "import", write(Path(name), 10 * MESSAGES), "--logs", Path(name, "logs")
            )
        peaks = f"{large.peak_mb:.0f} MB", f"{peak_mb:.0f} MB at 1 million"
        figure("Peak memory at ten times the size", *peaks, large.peak_mb / peak_mb)


if __name__ == "__main__":
    peer(*map(Path, sys.argv[2:])) if sys.argv[1:2] == ["peer"] else main()
