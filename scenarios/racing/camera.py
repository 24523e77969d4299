"""The bonnet camera. It is given the car's pose and the time, and never a control."""

import math
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from simlog.scenarios.dynamics.records import Record, record
from simlog.scenarios.racing import HEIGHT, WIDTH, opponents, raster, sky, textures
from simlog.scenarios.racing.circuit import Circuit
from simlog.scenarios.racing.motion import points
from simlog.scenarios.racing.scenery import lay_out
from simlog.schemas.car import Car

if TYPE_CHECKING:
    from simlog.scenarios.racing.laps import CameraLaps

AHEAD, ABOVE = 0.5, 1.35
"""The camera's place: ahead of the centre of gravity, and above the road at rest, m."""
_BONNET_ROWS = 26
_BONNET_SHOWN = 4  # The ground is hidden in this many of the last rows, from side to side.


def _bonnet(weather: sky.Weather) -> raster.Packed:
    across = np.linspace(-1, 1, WIDTH)
    wings = 5 * np.exp(-(((np.abs(across) - 0.66) / 0.17) ** 2))
    depth = np.arange(_BONNET_ROWS)[:, None] - (3 + 18 * np.abs(across) ** 2.6 - wings)
    stripes = (1 - (np.abs(np.abs(across) - 0.07 - depth / 900) - 0.04 - depth / 1400) * 160).clip(
        0, 1
    )
    paint = np.array([176, 22, 28]) + stripes[..., None] * np.array([54, 208, 202])
    paint = paint * weather.tint * (0.92 - depth / 90 - 0.2 * across**2 + wings / 40)[..., None]
    paint += (np.array(weather.horizon) - paint) * 0.4 * np.exp(-depth.clip(0) / 2.5)[..., None]
    alpha = depth.clip(0, 1)[..., None]
    pixels = np.concatenate([paint.clip(0, 255) * alpha, 255 * alpha], axis=-1).astype(np.uint8)
    return np.ascontiguousarray(pixels.view(np.uint32)[..., 0])


def _palette(weather: sky.Weather, chance: np.random.Generator) -> sky.Floats32:
    asphalt = chance.uniform(74, 112) * np.array([1, 1, chance.uniform(1, 1.08)])
    grass = np.array([70, 122, 48]) + chance.random() ** 2 * np.array([62, 14, 18])
    kerb = [(204, 40, 36), (204, 40, 36), (36, 84, 186), (226, 178, 30)][chance.integers(4)]
    lit = np.array([asphalt, grass, (196, 176, 136), (232, 232, 228), kerb]) * weather.tint
    return np.vstack([lit, weather.horizon, weather.tint]).astype(np.float32)


class Camera:
    def __init__(self, circuit: Circuit, car: Car, setup: "CameraLaps") -> None:
        chance = np.random.default_rng(setup.chance("scenery"))
        weather, sun = sky.WEATHER[setup.lighting], chance.uniform(0, math.tau)
        self._track = track = circuit.track
        self._scenery = scenery = lay_out(circuit, chance)
        self._panorama = sky.panorama(weather, sun, chance)
        self._palette, self._bonnet = _palette(weather, chance), _bonnet(weather)
        self._grain = sky.noise(chance, (raster.GRAIN, raster.GRAIN), 0.6)
        self._phase = chance.uniform(0, math.tau)
        self._rivals = opponents.grid(setup.rivals, track.length, chance)
        self._road = points(track)
        self._road[:, :2] -= scenery.origin.real, scenery.origin.imag
        self._panels = np.vstack([np.zeros((opponents.PANELS * setup.rivals, 8)), scenery.panels])
        self._rise = ABOVE - car.body.cg_height
        self._time_s = 0.0
        self._pixels = np.zeros((HEIGHT, WIDTH), np.uint32)
        self._eyes = record(
            **dict.fromkeys(("x", "y", "z", "yaw", "horizon", "tilt", "drift"), 0.0),
            half_width=track.width / 2,
            sight_m=weather.sight_m,
            shadows=weather.shadows,
            sun_x=math.cos(sun),
            sun_y=math.sin(sun),
        )

    def picture(self, body: Record, progress: float, time_s: float) -> Image.Image:
        """An RGBX image, which the next call overwrites."""
        x, y, z, roll, pitch, yaw = body.item()[:6]
        scenery, track, out, eye = self._scenery, self._track, self._pixels, self._eyes[0]
        self._eyes.view(np.float64)[:7] = (
            x + AHEAD * math.cos(yaw) - scenery.origin.real,
            y + AHEAD * math.sin(yaw) - scenery.origin.imag,
            max(z + self._rise - AHEAD * pitch, 0.2),
            yaw,
            raster.HORIZON - raster.FOCAL * math.tan(pitch),
            -math.tan(roll),
            4 * time_s,
        )
        seconds, self._time_s = time_s - self._time_s, time_s
        ours = progress, float(body["path_offset"])
        opponents.move(
            self._rivals, self._road, track.spacing, track.width / 2, *ours, seconds, self._panels
        )
        raster.draw_sky(out, eye, self._panorama)
        ground = scenery.nearest, scenery.road, self._grain
        raster.draw_ground(out, eye, *ground, self._palette, HEIGHT - _BONNET_SHOWN)
        raster.draw_panels(out, eye, self._panels, textures.atlas(), self._palette)
        raster.finish(out, self._bonnet, 0.9 + 0.1 * math.sin(self._phase + time_s / 5))
        return Image.frombuffer("RGBX", (WIDTH, HEIGHT), out, "raw", "RGBX", 0, 1)
