"""Records numbered samples at about 1 kHz, and prints each number with the time of writing."""

import signal
import sys
import time

from pydantic import BaseModel

import simlog
from simlog.logger.runs import live


class Sample(BaseModel):
    number: int
    padding: bytes = b"x" * 300


signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
live.LiveRun.__init__.__defaults__ = (None, 200_000)  # Small parts, so that readers meet sealing.
with simlog.Recorder(sys.argv[1]) as recorder:
    for number in range(10**6):
        recorder.write("s0", Sample(number=number), t_s=number / 1000)
        if number % 10 == 0:
            print(number, time.time(), flush=True)
        time.sleep(0.001)
