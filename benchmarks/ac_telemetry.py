"""All physics fields at 333 Hz: steps kept, CPU and memory, beside a typical Python logger.

    python benchmarks/run.py ac_telemetry [--minutes 10] [--wine]

The target is for ten minutes, and the default is one. A process of its own writes pages of the
stand-in game every 3 ms. `simlog record ac` and the peer read them at the same time. The peer polls
a mapping, unpacks each page and keeps the stint in memory, as such loggers do. With --wine, the
writer and simlog are Windows programs, on named mappings, and no peer runs.
"""

import argparse
import mmap
import os
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

STEP_S = 0.003
STEPS = 20_000
PHYSICS, GRAPHICS, STATIC = 592, 304, 820
WARM_S = 5
TARGET_KEPT, TARGET_CORE = 99.9, 10


def prepare(folder):
    from support.game import Game

    with closing(Game(folder)) as game, (folder / "lap").open("wb") as lap:
        lap.write(game.pages["static"][:STATIC])
        game.advance(STEPS, lambda: lap.write(game.physics_page() + game.graphics_page()))


def write(folder):
    """On a fixed schedule. After a delay it catches up at twice the rate, so no step is hidden."""
    names = ("physics", "graphics", "static")
    if os.name == "nt":
        pages = [mmap.mmap(-1, 2048, f"Local\\acpmf_{name}") for name in names]
    else:
        pages = [mmap.mmap(os.open(folder / f"acpmf_{name}", os.O_RDWR), 2048) for name in names]
    lap = (folder / "lap").read_bytes()
    pages[2][:STATIC] = lap[:STATIC]
    began = time.perf_counter()
    for step in range(1, 2**31):
        there_and_back = abs(step % (2 * STEPS - 2) - STEPS + 1)
        start = STATIC + there_and_back * (PHYSICS + GRAPHICS)
        number = struct.pack("<i", step)
        pages[0][:PHYSICS] = number + lap[start + 4 : start + PHYSICS]
        if step % 5 == 0:
            pages[1][:GRAPHICS] = number + lap[start + PHYSICS + 4 : start + PHYSICS + GRAPHICS]
        time.sleep(max(STEP_S / 2, began + step * STEP_S - time.perf_counter()))


def peer(folder, seconds):
    page = mmap.mmap(os.open(folder / "acpmf_physics", os.O_RDWR), 2048)
    fields = struct.Struct("<i144f")
    names = [f"field{number}" for number in range(145)]
    rows, last, end = [], None, time.monotonic() + seconds
    while time.monotonic() < end:
        values = fields.unpack_from(page)
        if values[0] != last:
            last = values[0]
            rows.append(dict(zip(names, values, strict=True)))
        time.sleep(0.001)
    print(len(rows) / (last - rows[0]["field0"] + 1))


def watch(processes, seconds):
    """For each: its share of a core, and its peak resident MB in each quarter of the time."""
    import psutil

    watched = [psutil.Process(process.pid) for process in processes]
    time.sleep(WARM_S)
    began, before = time.monotonic(), [sum(process.cpu_times()[:2]) for process in watched]
    memory = []
    while time.monotonic() - began < seconds:
        time.sleep(0.5)
        memory.append([process.memory_info().rss / 1e6 for process in watched])
    spent, quarter = time.monotonic() - began, len(memory) // 4
    return [
        (
            (sum(process.cpu_times()[:2]) - before[index]) / spent,
            [max(row[index] for row in memory[q * quarter : (q + 1) * quarter]) for q in range(4)],
        )
        for index, process in enumerate(watched)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--wine", action="store_true")
    options = parser.parse_args()
    seconds = options.minutes * 60

    from measuring import figure

    import simlog
    from support.wine import Wine

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        prepare(folder)
        duration = seconds + WARM_S + 2
        # With a lock given, no UDP is sent.
        record = ["-m", "simlog", "record", "ac", "--lock", 339, "--duration", duration]

        def start(*words):
            command = [sys.executable, *map(str, words)]
            return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

        if options.wine:
            start = stack.enter_context(closing(Wine(folder))).start
        else:
            record += ["--pages", folder]
        writer = start(Path(__file__).resolve(), "write", folder)
        stack.callback(writer.kill)
        readers = [start(*record, "--logs", folder / "logs")]
        readers[0].stdout.readline()
        if not options.wine:
            readers.append(start(__file__, "peer", folder, duration))
        usage = watch(readers, seconds)
        outputs = [reader.communicate()[0] for reader in readers]
        (run,) = simlog.list_runs(folder / "logs").runs
        ids, stream = (
            run.stream("physics", ["packetId"])["packetId"],
            run.manifest.streams["physics"],
        )
        steps = ids[-1] - ids[0] + 1
        assert stream.rows + stream.lost == steps, "the losses do not add up"

    kept, peer_kept = (
        stream.rows / steps,
        [f"A polling logger: {float(s):.2%}" for s in outputs[1:]],
    )
    work = f"Steps kept at 333 Hz for {options.minutes:g} min"
    if options.wine:
        work += " under Wine"
    figure(work, f"{kept:.2%}", "".join(peer_kept), 100 * kept, at_least=TARGET_KEPT, unit="%")
    ours, *peers = (f"{core:.1%} of a core; {mb[0]:,.0f} to {mb[-1]:,.0f} MB" for core, mb in usage)
    work = "Its CPU, and its peak memory in the first and last quarter"
    figure(work, ours, "".join(peers), 100 * usage[0][0], at_most=TARGET_CORE, unit="%")


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        write(Path(sys.argv[2]))
    elif sys.argv[1:2] == ["peer"]:
        peer(Path(sys.argv[2]), float(sys.argv[3]))
    else:
        main()
