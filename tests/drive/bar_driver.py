"""Drives the stand-in game with a policy that steers by where a white bar is in the picture."""

import json
import math
import sys

import simlog


class BarPolicy:
    view, rate_hz, steering = "bonnet", 10.0, "steering_wheel_angle"

    def reset(self):
        pass

    def act(self, frame, speed):
        column = (frame[90, :, 1] > 200).nonzero()[0].mean()
        return simlog.Controls(math.radians(160 - column), 0.4 if speed < 8 else 0.1, 0.0)


try:
    options = json.loads(sys.argv[1])
    report = simlog.drive(BarPolicy(), "ac", notify=lambda t: print(t, flush=True), **options)
    print(json.dumps(report.flat()))
except simlog.SimlogError as error:
    sys.exit(str(error))
