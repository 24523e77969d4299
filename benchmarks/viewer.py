"""The viewer on an eight-hour run, over HTTP, beside reading the same channels with pyarrow."""

import http.client
import json
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import figure, seconds

import simlog
from simlog.viewer.browse.loader import wait_for_caches

HZ = 333
SHOWN = ["speed", "steering_wheel_angle", "ay", "yaw_rate", "throttle", "brake"]
OTHERS = ["ax", "az", "x", "y", "roll", "pitch"]
WIDTH = 1200


def record(logs, hours):
    """As a recorder leaves it, with the game's float32 fields and some sensor noise."""
    rng, rows = np.random.default_rng(0), round(hours * 3600 * HZ)
    with simlog.Recorder(logs) as recorder:
        for first in range(0, rows, 20_000):
            t = np.arange(first, min(rows, first + 20_000)) / HZ
            columns = {
                name: (np.sin(t / (3 + n)) + 0.02 * rng.normal(size=len(t))).astype(np.float32)
                for n, name in enumerate(SHOWN + OTHERS)
            }
            recorder.write("state", pa.table({"t_ns": np.rint(t * 1e9).astype(int), **columns}))
    return recorder.id


def timed(action):
    began = time.perf_counter()
    result = action()
    return time.perf_counter() - began, result


class Client:
    def __init__(self, viewer):
        self._connection = http.client.HTTPConnection("127.0.0.1", viewer.port)
        self.get("index")

    def get(self, path, **query):
        """The seconds until the whole response has arrived, and its JSON."""

        def fetch():
            self._connection.request("GET", f"/api/{path}?{urlencode(query, doseq=True)}")
            return self._connection.getresponse().read()

        elapsed, body = timed(fetch)
        return elapsed, json.loads(body)


def check_peaks(response, table, times):
    start, end = np.rint(np.array(response["window"]) * 1e9)
    first, stop = times.searchsorted([start, end + 1])
    for name in SHOWN:
        values = table[name][max(first - 1, 0) : stop + 1].to_numpy()
        drawn = response["lines"][name]["y"]
        assert (min(drawn), max(drawn)) == (values.min(), values.max()), name


def long_run(logs, hours):
    run = record(logs, hours)
    (stream,) = (logs / run / "streams").iterdir()
    pyarrow_reads, openings = [], []
    lines = {"run": run, "name": SHOWN, "width": WIDTH}
    for _ in range(5):
        elapsed, table = timed(lambda: pq.read_table(stream, columns=["t_sim_ns", *SHOWN]))
        pyarrow_reads.append(elapsed)
        shutil.rmtree(logs / run / "cache", ignore_errors=True)
        with simlog.Viewer(logs, port=0) as viewer:
            client = Client(viewer)
            describing = client.get("run", run=run)[0]
            elapsed, response = client.get("lines", **lines)
            openings.append(describing + elapsed)
            wait_for_caches()
    times = table["t_sim_ns"].to_numpy()
    check_peaks(response, table, times)

    rng, length, zooms = np.random.default_rng(1), response["length"], []
    with simlog.Viewer(logs, port=0) as viewer:
        client = Client(viewer)
        reopening = client.get("run", run=run)[0] + client.get("lines", **lines)[0]
        for span in np.geomspace(0.1, length, 60):
            start = rng.uniform(0, length - span)
            elapsed, response = client.get("lines", **lines, start=start, end=start + span)
            check_peaks(response, table, times)
            zooms.append(elapsed)
    peer = statistics.median(pyarrow_reads)
    beside = f"pyarrow reads {len(SHOWN)} channels of {hours:g} h: {seconds(peer)}"
    for work, elapsed, target in (
        ("The first opening", statistics.median(openings), 2),
        ("Opening again after a restart", reopening, None),
        ("A zoom, the median of 60", statistics.median(zooms), 0.1),
        ("The slowest of those", max(zooms), 0.1),
    ):
        figure(work, seconds(elapsed), beside, elapsed / peer, at_most=target)
        beside = ""


def copies(logs, count):
    """One simulated run, under `count` names and with other tags."""
    simlog.run_sweep({"vary": {"maneuver": "j-turn", "speed_kph": 50}}, logs, workers=0)
    (path,) = logs.glob("*/run.json")
    manifest = json.loads(path.read_text())
    for number in range(1, count):
        manifest["tags"] |= {"mu": 0.4 + number % 7 / 10, "speed_kph": 20 + number % 90}
        folder = logs / f"copy-{number}"
        shutil.copytree(path.parent / "streams", folder / "streams", copy_function=os.link)
        (folder / "run.json").write_text(json.dumps(manifest, indent=1))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        long_run(Path(scratch, "logs"), hours=8)
