"""Records numbered samples at about 1 kHz, and prints each number with the time of writing."""

import sys
import time

from pydantic import BaseModel

import simlog
from simlog.logger.store import live


class Sample(BaseModel):
    number: int
    vx: float
    padding: bytes


def main(logs, padding=0, streams=1, busy=0):
    live.LiveRun.__init__.__defaults__ = (None, 200_000)  # Small parts, so that kills hit sealing.
    with simlog.Recorder(logs, tags={"mu": 0.4}) as recorder:
        for number in range(10**6):
            sample = Sample(number=number, vx=number, padding=b"x" * padding)
            for stream in range(streams):
                recorder.write(f"s{stream}", sample, t_s=number / 1000)
            if number % 10 == 0:
                print(number, time.time(), flush=True)
            until = time.perf_counter() + 0.001
            while time.perf_counter() < until:
                if not busy:
                    time.sleep(0.001)


if __name__ == "__main__":
    try:
        main(sys.argv[1], *map(int, sys.argv[2:]))
    except simlog.SimlogError as error:
        sys.exit(f"error: {error}")
