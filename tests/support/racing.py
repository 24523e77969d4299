"""Small circuits, and drivers that need no training."""

import numpy as np

import simlog
from simlog.scenarios.racing import VIEW


def oval(folder, straight=90.0, radius=22.0):
    """A centre-line CSV of about 320 m, from the middle of a straight."""
    along = np.arange(0, straight, 2.0)
    bend = radius * (1j - 1j * np.exp(1j * np.linspace(0, np.pi, 35, endpoint=False)))
    half = np.r_[along, straight + bend]
    line = np.roll(np.r_[half, straight + 2j * radius - half], -len(along) // 2)
    path = folder / "oval.csv"
    np.savetxt(path, np.c_[line.real, line.imag], "%.3f", ",", header="x,y", comments="")
    return str(path)


class Steady:
    """Holds its controls, and records its inputs."""

    view, rate_hz = VIEW, 10.0

    def __init__(self, *controls, steering="steering_input"):
        self.controls, self.steering = simlog.Controls(*controls), steering
        self.seen, self.resets = [], 0

    def reset(self):
        self.resets += 1

    def act(self, frame, speed):
        self.seen.append((frame, speed))
        return self.controls


class AsphaltFollower(Steady):
    """Steers slowly towards the grey in the picture."""

    def __init__(self):
        super().__init__(0, 0, 0)

    def act(self, frame, speed):
        rows = frame[92:112].astype(int)
        grey = (np.ptp(rows, axis=2) < 20).nonzero()[1]
        return simlog.Controls((160 - grey.mean()) / 110, 0.3 * (speed < 10), 0.0)
