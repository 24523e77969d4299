"""Small environments whose every value is known, and a policy for them."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

import simlog


class Counter(gymnasium.Env):
    """Counts its steps, in one array that it reuses. An episode has as many steps as its seed."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 50}
    action_space = spaces.Box(-1000, 1000, (2,), np.float32)
    observation_space = spaces.Dict(
        count=spaces.Box(0, 1e6, (1,), np.float32),
        pair=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1e6, (2, 3), np.float64)]),
        camera=spaces.Box(0, 255, (16, 24, 3), np.uint8),
    )

    def __init__(self, render_mode=None, gain=1):
        self.render_mode, self.gain = render_mode, gain
        self.count = np.zeros(1, np.float32)

    def observe(self):
        steps = int(self.count[0])
        camera = np.full((16, 24, 3), steps % 256, np.uint8)
        return {"count": self.count, "pair": (steps % 2, np.full((2, 3), steps)), "camera": camera}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.count[0] = seed or 0, (options or {}).get("start", 0)
        return self.observe(), {"word": "text", "thing": object(), "near": {"level": 0}}

    def step(self, action):
        self.count += 1
        ended = bool(self.count[0] >= self.length)
        info = {"near": {"level": self.count[0] / 2}} | ({"won": True} if ended else {})
        return self.observe(), self.gain * float(action[0]), ended, False, info

    def render(self):
        return np.full((20, 20, 3), 100 + int(self.count[0]), np.uint8)


gymnasium.register("Counter-v0", Counter, disable_env_checker=True)

COUNTER = {
    "environments": {
        "class": "Counter",
        "controls": {
            "steering_input": {"index": 0, "scale": -0.1},
            "throttle": {"index": 1},
            "brake": {"index": 1, "scale": -1},
        },
        "channels": {"speed": {"from": "observation.count[0]", "unit": "km/h"}},
    }
}


class Steady:
    """Holds the same controls, and keeps what it saw."""

    view, rate_hz, steering = None, 50, "steering_input"

    def __init__(self, *controls, **members):
        self.controls, self.seen = simlog.Controls(*controls), []
        vars(self).update(members)

    def reset(self):
        self.seen.append([])

    def act(self, frame, speed):
        self.seen[-1].append((frame, speed))
        return self.controls
