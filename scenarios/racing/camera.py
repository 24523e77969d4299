"""The bonnet camera. It is given the car's pose and the time, and never a control."""

import math

import numpy as np
from PIL import Image

from simlog.scenarios.dynamics.records import Record, path_points, record
from simlog.scenarios.racing import HEIGHT, WIDTH, opponents, raster, sky, textures
from simlog.scenarios.racing.circuit import Circuit
from simlog.scenarios.racing.laps import CameraLaps
from simlog.scenarios.racing.scenery import QUAD, generate_scenery
from simlog.schemas.car import Car

AHEAD, ABOVE = 0.5, 1.35
"""The camera's position: ahead of the centre of gravity, and above the road at rest, m."""
_BONNET_ROWS = 26
_HIDDEN_ROWS = 4  # The bonnet hides the ground in this many of the last rows, from side to side.
_MIN_HEIGHT, _CLOUD_SPEED = 0.2, 4  # m, m/s


def _bonnet(weather: sky.Weather) -> raster.Packed:
    across = np.linspace(-1, 1, WIDTH)
    wings = 5 * np.exp(-(((np.abs(across) - 0.66) / 0.17) ** 2))
    depth = np.arange(_BONNET_ROWS)[:, None] - (3 + 18 * np.abs(across) ** 2.6 - wings)
    past_stripe = np.abs(np.abs(across) - 0.07 - depth / 900) - 0.04 - depth / 1400
    stripes = (1 - past_stripe * 160).clip(0, 1)
    paint = np.array([176, 22, 28]) + stripes[..., None] * np.array([54, 208, 202])
    paint = paint * weather.tint * (0.92 - depth / 90 - 0.2 * across**2 + wings / 40)[..., None]
    paint += (np.array(weather.horizon) - paint) * 0.4 * np.exp(-depth.clip(0) / 2.5)[..., None]
    alpha = depth.clip(0, 1)[..., None]
    pixels = np.concatenate([paint.clip(0, 255) * alpha, 255 * alpha], axis=-1).astype(np.uint8)
    return np.ascontiguousarray(pixels.view(np.uint32)[..., 0])


def _palette(weather: sky.Weather, rng: np.random.Generator) -> sky.Floats32:
    asphalt = rng.uniform(74, 112) * np.array([1, 1, rng.uniform(1, 1.08)])
    grass = np.array([70, 122, 48]) + rng.random() ** 2 * np.array([62, 14, 18])
    kerb = [(204, 40, 36), (204, 40, 36), (36, 84, 186), (226, 178, 30)][rng.integers(4)]
    lit = np.array([asphalt, grass, (196, 176, 136), (232, 232, 228), kerb]) * weather.tint
    return np.vstack([lit, weather.horizon, weather.tint]).astype(np.float32)


class Camera:
    def __init__(self, circuit: Circuit, car: Car, setup: CameraLaps) -> None:
        rng = np.random.default_rng(setup.seed_for("scenery"))
        weather, sun = sky.WEATHER[setup.lighting], rng.uniform(0, math.tau)
        self._track = track = circuit.track
        self._scenery = scenery = generate_scenery(circuit, rng)
        self._panorama = sky.panorama(weather, sun, rng)
        self._palette, self._bonnet = _palette(weather, rng), _bonnet(weather)
        self._noise = sky.noise(rng, (raster.NOISE_SIZE, raster.NOISE_SIZE), 0.6)
        self._exposure_phase = rng.uniform(0, math.tau)
        self._opponents = opponents.spawn(setup.rivals, track.length, rng)
        self._road = path_points(track)
        self._road["x"] -= scenery.origin.real
        self._road["y"] -= scenery.origin.imag
        cars = np.zeros(opponents.QUADS_PER_CAR * setup.rivals, QUAD)
        self._quads = np.concatenate([cars, scenery.quads])
        self._above_cg = ABOVE - car.body.cg_height
        self._time_s = 0.0
        self._pixels = np.zeros((HEIGHT, WIDTH), np.uint32)
        self._eye = record(
            **dict.fromkeys(("x", "y", "z", "yaw", "horizon", "tilt", "cloud_x"), 0.0),
            half_width=track.width / 2,
            fog_m=weather.fog_m,
            shadows=weather.shadows,
            sun_x=math.cos(sun),
            sun_y=math.sin(sun),
        )[0]

    def render(self, body: Record, progress: float, time_s: float) -> Image.Image:
        """An RGBX image, which the next call overwrites."""
        x, y, z, roll, pitch, yaw = (body[name] for name in ("x", "y", "z", "roll", "pitch", "yaw"))
        scenery, track, out, eye = self._scenery, self._track, self._pixels, self._eye
        eye["x"] = x + AHEAD * math.cos(yaw) - scenery.origin.real
        eye["y"] = y + AHEAD * math.sin(yaw) - scenery.origin.imag
        eye["z"] = max(z + self._above_cg - AHEAD * pitch, _MIN_HEIGHT)
        eye["horizon"] = raster.HORIZON - raster.FOCAL * math.tan(pitch)
        eye["yaw"], eye["tilt"], eye["cloud_x"] = yaw, -math.tan(roll), _CLOUD_SPEED * time_s
        seconds, self._time_s = time_s - self._time_s, time_s
        road, ego = (self._road, track.spacing, track.width / 2), (progress, body["path_offset"])
        opponents.move(self._opponents, *road, *ego, seconds, self._quads)
        raster.draw_sky(out, eye, self._panorama)
        ground = scenery.nearest, scenery.road, self._noise
        raster.draw_ground(out, eye, *ground, self._palette, HEIGHT - _HIDDEN_ROWS)
        raster.draw_quads(out, eye, self._quads, textures.atlas(), self._palette)
        raster.composite(out, self._bonnet, 0.9 + 0.1 * math.sin(self._exposure_phase + time_s / 5))
        return Image.frombuffer("RGBX", (WIDTH, HEIGHT), out, "raw", "RGBX", 0, 1)
