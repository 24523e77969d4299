"""Bags in and out, and replay into a live recording: long drives, many topics, long messages."""

import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from measuring import call, command, run, seconds, sizes
from synthetic_bag import START_NS, drive, write_bag

import simlog
from support.bags import cdr, make, write_db3
from support.ros import Network

HOURS = {"small": 0.01, "usual": 0.8, "large": 8}
DB3_MESSAGES = {"small": 1_000, "usual": 50_000, "large": 500_000}
TOPICS = {"small": 6, "usual": 51, "large": 501}
ROUNDS = {"small": 1, "usual": 6, "large": 60}
LIVE_S = 5


def many_topics(topics, length_s):
    """Imu and Odometry at 10 Hz on each topic."""
    for number, (_, *rest) in enumerate(drive(topics * 10 * length_s, step_ns=10**8 // topics)):
        kind = rest[0].rpartition("/")[2].lower()
        yield f"/{kind}_{number // 3 % (topics // 3) * 2 + (number % 3 == 1)}", *rest


def long_messages(rounds):
    """Each round has a 4 MB cloud, a 720p picture, a path of about 5,000 poses and 2 MB of text."""
    random = np.random.default_rng(0)
    pose = make("geometry_msgs/msg/PoseStamped", header__frame_id="map", pose__position__x=1.5)
    noise = random.integers(256, size=5 * 10**6, dtype=np.uint8)
    picture = {"height": 720, "width": 1280, "step": 3840, "encoding": "rgb8"}
    for number in range(rounds):
        more = int(random.integers(500))
        for topic, name, fields in (
            ("/points", "sensor_msgs/msg/PointCloud2", {"data": noise[: 4 * 10**6 + 16 * more]}),
            ("/camera", "sensor_msgs/msg/Image", picture | {"data": noise[: 720 * 3840] // 16}),
            ("/plan", "nav_msgs/msg/Path", {"poses": [pose] * (4750 + more)}),
            ("/text", "std_msgs/msg/String", {"data": noise[: 10**6 + more].tobytes().hex()}),
        ):
            yield topic, name, START_NS + number * 5 * 10**8, cdr(name, **fields)


def imported(bag, logs):
    used = command("import", bag, "--logs", logs)
    bag.unlink()
    return used


def exported(logs, *options):
    used = command("export", "last", "--out", logs / "out.mcap", *options, "--logs", logs)
    (logs / "out.mcap").unlink()
    return used


def live(folder, logs, given, speed=1):
    """Replay the run in `logs` into a recording, in which every message must arrive."""
    again, pid = folder / "again", folder / "pid"
    with Network(folder) as network, ThreadPoolExecutor() as pool:
        launch, program = network.launch[0], [sys.executable, "-m", "simlog"]
        noted = ["sh", "-c", f'echo $$ > "{pid}" && exec "$@"', "sh"]
        words = "record", "ros2", "/*", "--logs", again
        recording = pool.submit(run, *launch, *noted, *program, *words, **network.launch[1])
        try:
            words = "replay", "last", "--wait", 30, "--speed", speed, "--logs", logs
            replay = run(*launch, *program, *words, **network.launch[1])
            time.sleep(0.3)
        finally:
            os.kill(int(pid.read_text()), signal.SIGINT)
        record = recording.result()
    sent, got = (simlog.open_run("last", one).manifest.streams for one in (logs, again))
    missing = sum(info.rows - got[topic].rows for topic, info in sent.items())
    shutil.rmtree(again)
    note = f", {missing:,} messages **lost**" * (missing > 0)
    for job, used in (
        ("`replay`", replay),
        ("`record ros2` / `record_ros2`, `Ros2Recorder`", record),
    ):
        yield job, f"{given}{note}, {seconds(used.cpu_s)} of CPU", used


def measure(folder, size):
    logs, given = folder / "logs", f"{HOURS[size]:g} h"
    bag = write_bag(folder / "a.mcap", drive(round(HOURS[size] * 540_000), step_ns=6_666_667))
    reading = f"simlog.read_bag({str(bag)!r}, topics='/odom')"
    yield "`read_bag`: Odometry at 50 Hz", given, call(reading, "simlog.read_bag")
    yield "`import`: MCAP of that and Imu at 100 Hz", given, imported(bag, logs)
    yield "`export`: its channels to `.mcap`", given, exported(logs, "--rate", 20)
    yield "`export`: its Odometry to `.mcap`", given, exported(logs, "--stream", "/odom")
    with Network(folder) as network:
        starting = (
            f"import simlog; simlog.replay('last', logs={str(logs)!r}, announce=lambda _: exit())"
        )
        used = run(*network.launch[0], sys.executable, "-c", starting, **network.launch[1])
        yield "`replay`: until it is ready to publish", given, used
    shutil.rmtree(logs)

    bag = write_db3(folder / "a.db3", list(drive(DB3_MESSAGES[size])))
    yield "`import`: `.db3`", f"{DB3_MESSAGES[size]:,} messages", imported(bag, logs)
    shutil.rmtree(logs)

    given = f"{TOPICS[size]} topics"
    bag = write_bag(folder / "a.mcap", many_topics(TOPICS[size], 120))
    yield "`import`: topics at 10 Hz for 2 min", given, imported(bag, logs)
    shutil.rmtree(logs)
    imported(write_bag(bag, many_topics(TOPICS[size], LIVE_S)), logs)
    for job, *rest in live(folder, logs, given):
        yield f"{job}: topics at 10 Hz for {LIVE_S} s", *rest
    shutil.rmtree(logs)

    bag = write_bag(folder / "a.mcap", long_messages(ROUNDS[size]))
    given = f"{bag.stat().st_size / 1e6:,.0f} MB"
    yield "`import`: clouds, pictures, paths and texts", given, imported(bag, logs)
    for stream, what in (("/points", "clouds"), ("/plan", "paths")):
        yield f"`export`: those {what} to `.mcap`", given, exported(logs, "--stream", stream)
    for job, *rest in live(folder, logs, given, speed=2):
        yield f"{job}: those four at 4 Hz", *rest


if __name__ == "__main__":
    sizes(measure)
