"""All that it takes to support another game. As a script, it records until it is stopped."""

import sys
import time

import pyarrow as pa

from simlog.logger.bridges.recording import LiveRecorder
from simlog.logger.bridges.source import Batch, Source, SourceInfo

STEP_NS = 10_000_000


class ToyGame(Source):
    """A car that gains 1 m/s each second, in steps of 10 ms of real time."""

    def __init__(self):
        self.started_ns = None
        self.steps_read = 0

    def describe(self):
        return SourceInfo("toy", simulated=True, tags={"track": "oval"})

    def read(self):
        self.started_ns = self.started_ns or time.time_ns()
        steps = range(self.steps_read, (time.time_ns() - self.started_ns) // STEP_NS + 1)
        self.steps_read = steps.stop
        rows = {
            "t_sim_ns": [step * STEP_NS for step in steps],
            "t_receive_ns": [self.started_ns + step * STEP_NS for step in steps],
            "vx": [step / 100 for step in steps],
            "frame": list(steps),
        }
        if steps:
            yield Batch("car", pa.table(rows))


if __name__ == "__main__":
    LiveRecorder(ToyGame(), sys.argv[1]).record(watch=lambda status: print(status, flush=True))
