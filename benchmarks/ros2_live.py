"""Live recording beside typed rclpy callbacks that write CSV.

    python benchmarks/run.py ros2_live [cpu] [rate] [--seconds 60]

A publisher in another process sends Imu and Odometry, reliably. Every process runs in a
loopback-only network namespace. The peer writes only the scalars that a notebook would use, and
simlog keeps every field.
"""

import argparse
import csv
import os
import signal
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

TOPICS = {"/imu": "sensor_msgs/msg/Imu", "/odom": "nav_msgs/msg/Odometry"}
FIELDS = {"/imu": "linear_acceleration.y", "/odom": "twist.twist.linear.x"}
MOVING = {
    "/imu": ["angular_velocity.z", "orientation.z"],
    "/odom": ["pose.pose.position.x", "pose.pose.orientation.z", "twist.twist.angular.z"],
}
VALUE = 1.25
PEER = "Typed callbacks and CSV"
USUAL_DEPTH = 10
# Above these, a reliable publisher itself fails on two cores.
RATES = (500, 1000, 2000, 3000, 4000, 6000, 10_000, 20_000, 30_000, 40_000)


def typed_csv(folder, depth):
    """The recorder of the tutorials. Each row is a stamp, the checked field, and the others."""
    import rclpy
    from nav_msgs.msg import Odometry
    from rclpy.executors import ExternalShutdownException
    from sensor_msgs.msg import Imu

    def stamp(m):
        return m.header.stamp.sec * 10**9 + m.header.stamp.nanosec

    def on_imu(m):
        a, w, q = m.linear_acceleration, m.angular_velocity, m.orientation
        imu.writerow([stamp(m), a.y, a.x, a.z, w.x, w.y, w.z, q.x, q.y, q.z, q.w])

    def on_odom(m):
        p, q = m.pose.pose.position, m.pose.pose.orientation
        v, w = m.twist.twist.linear, m.twist.twist.angular
        odom.writerow([stamp(m), v.x, v.y, v.z, w.x, w.y, w.z, p.x, p.y, p.z, q.x, q.y, q.z, q.w])

    rclpy.init()
    node = rclpy.create_node("csv_recorder")
    with Path(folder, "imu.csv").open("w") as first, Path(folder, "odom.csv").open("w") as last:
        imu, odom = csv.writer(first), csv.writer(last)
        node.create_subscription(Imu, "/imu", on_imu, depth)
        node.create_subscription(Odometry, "/odom", on_odom, depth)
        print("Recording", flush=True)
        try:
            rclpy.spin(node)
        except (KeyboardInterrupt, ExternalShutdownException):
            return


@dataclass
class Trial:
    sent: int
    stored: int
    rate: float
    steady_cpu_s: float
    whole_cpu_s: float


def stored_values(recorder_name, folder, topic):
    if recorder_name == "simlog":
        import simlog

        (run,) = simlog.list_runs(folder).runs
        return run.stream(topic, [FIELDS[topic]])[FIELDS[topic]].to_list()
    with Path(folder, f"{topic[1:]}.csv").open() as file:
        return [float(row[1]) for row in csv.reader(file)]


def trial(recorder_name, rate, length_s, depth=USUAL_DEPTH):
    """Record `rate` messages a second, half on each topic."""
    import psutil

    from support.ros import Network

    with tempfile.TemporaryDirectory() as folder, Network(folder, stock=True) as network:
        peer = network.peer(stock=True)
        for topic, type_name in TOPICS.items():
            peer.advertise(topic, type_name)
        if recorder_name == "simlog":
            recorder = network.simlog("record", "ros2", *TOPICS, "--logs", folder)
        else:
            recorder = network.python(Path(__file__).resolve(), "--peer", folder, depth)
        assert recorder.stdout.readline().startswith("Recording"), recorder.stderr.read()
        peer.matched(*TOPICS)
        time.sleep(0.5)
        usage = psutil.Process(recorder.pid)
        before, count = sum(usage.cpu_times()[:2]), round(rate * length_s / 2)
        fields = {
            topic: dict.fromkeys([field, *MOVING[topic]], VALUE) for topic, field in FIELDS.items()
        }
        reached = peer.series(list(TOPICS), count, rate / 2, step_s=2 / rate, fields=fields)
        time.sleep(0.5)
        steady = sum(usage.cpu_times()[:2]) - before
        recorder.send_signal(signal.SIGINT)
        spent = os.wait4(recorder.pid, 0)[2]
        values = [
            value for topic in TOPICS for value in stored_values(recorder_name, folder, topic)
        ]
        assert set(values) == {VALUE}
        return Trial(2 * count, len(values), reached, steady, spent.ru_utime + spent.ru_stime)


def cpu(length_s):
    from measuring import figure, seconds

    # The peer gets a deep queue here, so that it loses nothing and does the same work.
    ours, baseline = trial("simlog", 2000, length_s), trial("peer", 2000, length_s, depth=1000)
    assert ours.stored == ours.sent == baseline.stored, (ours, baseline)
    for work, our_s, peer in (
        (
            "Imu and Odometry at 1 kHz, CPU for each message",
            *(result.steady_cpu_s / result.sent for result in (ours, baseline)),
        ),
        (
            f"The same for {length_s:g} s, CPU from start to exit",
            *(result.whole_cpu_s for result in (ours, baseline)),
        ),
    ):
        figure(work, seconds(our_s), f"{PEER}: {seconds(peer)}", peer / our_s, at_least=5)


def highest_lossless(recorder_name, rates):
    """The best rate before two trials in a row lose messages, or the publisher falls short."""
    best = 0.0
    for rate in rates:
        for _ in range(2):
            result = trial(recorder_name, rate, 3)
            print(
                f"{recorder_name}, {result.rate:,.0f}/s: lost {result.sent - result.stored:,}",
                file=sys.stderr,
            )
            if result.stored == result.sent:
                break
        else:
            return best
        best = max(best, result.rate)
        if result.rate < 0.9 * rate:
            break
    return best


def rate():
    from measuring import figure

    ours = highest_lossless("simlog", RATES[-3:]) or highest_lossless("simlog", RATES)
    baseline = highest_lossless("peer", RATES)
    floor = baseline or RATES[0]
    figure(
        "Highest lossless rate, in trials of 3 s (target 20,000/s)",
        f"{ours:,.0f}/s, the highest tried" if ours > 0.98 * RATES[-1] else f"{ours:,.0f}/s",
        f"{PEER}, depth {USUAL_DEPTH}: {'' if baseline else 'below '}{floor:,.0f}/s",
        ours / floor,
        at_least=10,
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        typed_csv(sys.argv[2], int(sys.argv[3]))
    else:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("parts", nargs="*", default=["cpu", "rate"])
        parser.add_argument("--seconds", type=float, default=60)
        options = parser.parse_args()
        for recorder_name in ("simlog", "peer"):  # Both start from cached bytecode.
            trial(recorder_name, RATES[0], 0.2)
        if "rate" in options.parts:
            rate()
        if "cpu" in options.parts:
            cpu(options.seconds)
