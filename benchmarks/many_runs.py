"""`show last`, `ls` and `ls --json` in a logs folder of 100,000 runs, or of as many as are given.

The manifests are those of 100 swept runs, each copy with its own cell, date and friction. Every
file has its own inode. To spare the disk, the Parquet files of all but the newest run hold only
their last bytes, which is all that a listing reads. The disk cache is warm.
"""

import json
import shutil
import sys
import tempfile
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

import xxhash
from measuring import command, figure, seconds

GRID = """[vary]
mu = { from = 0.4, to = 1, count = 10 }
maneuver = ["j-turn", "slalom-18"]
speed_kph = [30, 40, 50, 60, 70]
"""


def fill(folder, count):
    (folder / "grid.toml").write_text(GRID)
    command("scenarios", "run", "grid.toml", "--workers", 0, "--logs", "first", cwd=folder)
    swept = sorted((folder / "first").glob("[!.]*"))
    manifests = [json.loads((run / "run.json").read_bytes()) for run in swept]
    parts = [[path.relative_to(run) for path in run.rglob("*.parquet")] for run in swept]
    start = datetime.now(timezone.utc) - timedelta(seconds=count)
    for number in range(count):
        manifest, cell = manifests[number % len(swept)], xxhash.xxh3_64_hexdigest(b"%d" % number)
        run = folder / "logs" / f"{cell}-{cell[:12]}"
        for part in parts[number % len(swept)]:
            (run / part).parent.mkdir(parents=True)
            (run / part).write_bytes(b"PAR1")
        manifest["tags"]["mu"] = mu = round(0.4 + 0.6 * number / count, 7)
        manifest |= {"id": run.name, "cell": cell, "name": f"{manifest['tags']['maneuver']}_mu{mu}"}
        manifest["created"] = (start + timedelta(seconds=number)).isoformat()
        (run / "run.json").write_text(json.dumps(manifest, indent=1))
    shutil.copytree(swept[number % len(swept)] / "streams", run / "streams", dirs_exist_ok=True)
    time.sleep(3)  # A run that has only just changed is not indexed.


def measure(folder, count):
    def best(*words):
        return min(command(*words, cwd=folder) for _ in range(3))

    def row(work, used, *target, **limit):
        print(f"{work}: {seconds(used.cpu_s)} of CPU", file=sys.stderr)
        figure(work, f"{seconds(used.wall_s)}, {used.peak_mb:,.0f} MB", *target, **limit)

    row(f"The first `ls` of {count:,} runs, which writes the index", command("ls", cwd=folder))
    command("tag", "last", "seen=1", cwd=folder)  # As a rule, something has changed since.
    used = best("show", "last")
    row("`show last`", used, "A goal of 0.5 s", used.wall_s / 0.5, at_most=1)
    used = best("ls")
    assert used.output.count("\n") == count + 1
    row("`ls`", used, "A goal of 1.5 s", used.wall_s / 1.5, at_most=1)
    used = best("ls", "--where", "speed_kph=50", "--where", "maneuver=j-turn")
    assert used.output.count("\n") == count // 10 + 1
    row("`ls --where`, which keeps a tenth", used)
    used = command("ls", "--json", cwd=folder)
    assert len(json.loads(used.output)) == count
    row("`ls --json`", used, "A goal of 300 MB", used.peak_mb / 300, at_most=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        runs = int(sys.argv[1]) if sys.argv[1:] else 100_000
        fill(Path(name), runs)
        measure(Path(name), runs)
