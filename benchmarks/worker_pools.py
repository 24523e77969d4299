"""simlog's worker pool beside loky's and Pebble's, on the promises that sweeps make.

Each pool has two workers, started from a script with no `__main__` guard. Pebble gets loky's start
method, since its own need that guard or fork. The time is that of the whole script over 2,000 empty
items, the best of five. Then one of six items kills its worker, and last the script is killed while
a worker is stuck in code that holds the GIL.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from measuring import figure, run, seconds

SCRIPT = """
import os, pickle, re, sys, time

def work(item):
    if item == "die":
        os._exit(1)
    if item == "slow":
        time.sleep(0.5)
    if item == "hang":
        open("hanging", "w").close()
        re.match("(a*)*b", "a" * 99)

pool, trial = sys.argv[1:]
items = {"many": range(2000), "die": ["slow", "die", 1, 2, 3, 4], "hang": ["hang"]}[trial]
if pool == "simlog":
    from simlog.logger.workers import map_items
    errors = [finished.error for finished in map_items(work, items, workers=2)]
else:
    import cloudpickle, loky.backend
    if pool == "loky":
        executor = loky.ProcessPoolExecutor(2)
        futures = [executor.submit(work, item) for item in items]
    else:
        import pebble
        from simlog.logger.workers.calls import call
        executor = pebble.ProcessPool(2, context=loky.backend.get_context("loky"))
        code = cloudpickle.dumps(work)
        futures = [executor.schedule(call, (code, [pickle.dumps(item)])) for item in items]
    errors = [future.exception() for future in futures]
    if pool == "Pebble":
        executor.stop()
        executor.join()
print(len(errors) - errors.count(None))
"""


def orphans(folder, pool):
    """How many of the script's processes still run three seconds after it is killed."""
    script = subprocess.Popen([sys.executable, "pool.py", pool, "hang"], cwd=folder)
    deadline = time.monotonic() + 30
    while not (folder / "hanging").exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    children = psutil.Process(script.pid).children(recursive=True)
    script.kill()
    script.wait()
    time.sleep(3)
    left = [child for child in children if child.is_running() and child.status() != "zombie"]
    for child in left:
        child.kill()
    (folder / "hanging").unlink()
    return len(left)


def measure(folder, pool):
    wall_s = min(run(sys.executable, "pool.py", pool, "many", cwd=folder) for _ in range(5)).wall_s
    failed = run(sys.executable, "pool.py", pool, "die", cwd=folder).output.strip()
    return wall_s, f"{seconds(wall_s)}; {failed} of 6; {orphans(folder, pool)}"


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "pool.py").write_text(SCRIPT)
        own_s, own = measure(folder, "simlog")
        for peer in ("loky", "Pebble"):
            peer_s, theirs = measure(folder, peer)
            work = "2,000 empty items; items failed by one death; processes left by a killed parent"
            figure(work, own, f"{peer}: {theirs}", peer_s / own_s)


if __name__ == "__main__":
    main()
