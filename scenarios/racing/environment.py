"""The built-in world as a Gymnasium environment. Importing `simlog.gym` registers it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from simlog.scenarios import racing
from simlog.scenarios.cars import load_car
from simlog.scenarios.racing.laps import CameraLaps
from simlog.scenarios.racing.oracle import Command
from simlog.scenarios.racing.world import World
from simlog.schemas.errors import UsageError
from simlog.schemas.userfiles import validate

_TRACK_SEEDS = (1000, 2**31)  # Above those of the presets, and those kept for testing drivers.
_MAX_SPEED = 200.0
_STATE = ("x", "y", "yaw", "vx", "vy", "yaw_rate", "path_offset")

Observation = dict[str, NDArray[Any]]


class CameraLapsEnv(gymnasium.Env[Observation, NDArray[np.float32]]):
    """Laps from rest. The reward is the metres gained, and an intervention ends the episode.

    An action is `steering_input`, throttle and brake. The settings, and a reset's options, are
    those of `camera-laps`. Without `track`, each reset draws a new circuit and a direction.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.render_mode, self._settings = render_mode, settings
        self._set_up(settings)
        self.metadata = self.metadata | {"render_fps": 1 / self.dt}
        self.action_space = spaces.Box(np.array([-1, 0, 0], np.float32), np.ones(3, np.float32))
        self.observation_space: spaces.Space[Any] = spaces.Dict(
            frame=spaces.Box(0, 255, (racing.HEIGHT, racing.WIDTH, 3), np.uint8),
            speed=spaces.Box(0, _MAX_SPEED, (1,), np.float32),
        )

    def _set_up(self, settings: dict[str, Any]) -> CameraLaps:
        setup = validate(CameraLaps, settings, "simlog/CameraLaps-v0")
        if setup.disturbance:
            raise UsageError("the environment disturbs no action.", "Leave out disturbance.")
        car = load_car(setup.car)
        self.dt = 1 / setup.rate_hz
        self.full_lock = car.full_lock
        self.road_wheel_lock = car.full_lock / car.steering.ratio
        return setup

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        given = self._settings | (options or {})
        drawn: dict[str, Any] = {"seed": int(self.np_random.integers(2**31))}
        if "track" not in given:
            drawn["track"] = int(self.np_random.integers(*_TRACK_SEEDS))
            drawn["direction"] = str(self.np_random.choice(["cw", "ccw"]))
        self.world = World(self._set_up(drawn | given), put_back=False)
        return self._observe()

    def step(
        self, action: NDArray[np.float32]
    ) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        world, before_m = self.world, self.world.progress_m
        steering, throttle, brake = map(float, action)
        world.step(Command(steering * self.full_lock, throttle, brake))
        observation, info = self._observe()
        if world.interventions:
            info["cause"] = world.interventions[0].cause
        ended = world.done or bool(world.interventions)
        return observation, world.progress_m - before_m, ended, False, info

    def render(self) -> Any:
        return self._frame.copy() if self.render_mode else None

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        world = self.world
        self._frame = np.array(world.frame().convert("RGB"))
        speed = np.array([min(world.speed, _MAX_SPEED)], np.float32)
        info: dict[str, Any] = {name: float(world.body[name]) for name in _STATE}
        info |= {"progress": world.progress_m, "laps": len(world.lap_times)}
        return {"frame": self._frame.copy(), "speed": speed}, info


class Teacher:
    """The oracle, as a policy for this environment."""

    def __init__(self, env: Any) -> None:
        self._env: CameraLapsEnv = env.unwrapped

    def __call__(self, observation: Observation) -> NDArray[np.float32]:
        angle, throttle, brake = self._env.world.label()
        return np.array([np.clip(angle / self._env.full_lock, -1, 1), throttle, brake], np.float32)
