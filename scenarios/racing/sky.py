"""A run's lighting, and its sky: a cylindrical panorama of clouds, hills and woods."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.ndimage import map_coordinates

from simlog.scenarios.racing.laps import Light

COLUMNS, ROWS = 2048, 160
ROWS_PER_SLOPE = 320.0
"""Rows of the panorama for each unit of the tangent of the elevation."""

Colour = tuple[float, float, float]
Floats32 = NDArray[np.float32]


@dataclass(frozen=True)
class Weather:
    zenith: Colour
    horizon: Colour
    cloud: Colour
    cloud_cover: float
    tint: Colour  # The light's colour, which multiplies that of every surface.
    shadows: float  # The darkness of the clouds' shadows on the ground.
    fog_m: float  # The distance at which half of a surface's colour is fog.
    sun_glow: float


WEATHER: dict[Light, Weather] = {
    "noon": Weather(
        (48, 112, 208), (186, 214, 238), (255, 255, 255), 0.35, (1.08, 1.07, 1.03), 0.3, 1500, 0.1
    ),
    "morning": Weather(
        (84, 136, 204), (236, 226, 206), (255, 246, 232), 0.25, (1.02, 0.98, 0.9), 0.25, 800, 0.5
    ),
    "evening": Weather(
        (66, 96, 164), (250, 190, 130), (255, 200, 164), 0.4, (1.04, 0.86, 0.7), 0.3, 1100, 0.9
    ),
    "overcast": Weather(
        (128, 136, 150), (196, 200, 205), (176, 180, 188), 0.8, (0.82, 0.84, 0.88), 0.08, 700, 0
    ),
    "haze": Weather(
        (160, 184, 212), (216, 221, 224), (232, 234, 236), 0.3, (0.95, 0.96, 0.96), 0.1, 300, 0.2
    ),
    "dusk": Weather(
        (26, 36, 84), (170, 122, 124), (124, 92, 120), 0.35, (0.58, 0.56, 0.68), 0.1, 900, 0.6
    ),
}


def noise(rng: np.random.Generator, shape: tuple[int, ...], slope: float) -> Floats32:
    """Tileable noise, with unit variance, whose amplitude falls as frequency ** -slope."""
    axes = [*(fft.fftfreq(n) for n in shape[:-1]), fft.rfftfreq(shape[-1])]
    frequency = np.sqrt(sum(axis**2 for axis in np.meshgrid(*axes, indexing="ij", sparse=True)))
    gain = ((frequency + 3 / max(shape)) ** -slope * (frequency > 0)).astype(np.float32)
    field = fft.irfftn(fft.rfftn(rng.standard_normal(shape, np.float32)) * gain, shape)
    return np.asarray(field / field.std(), np.float32)


def panorama(weather: Weather, sun: float, rng: np.random.Generator) -> NDArray[np.uint32]:
    """RGBX by row, upwards from the horizon, and by azimuth. `sun` is the sun's azimuth."""

    def colour(values: Colour | NDArray[np.float64]) -> Floats32:
        return np.array(values, np.float32)[:, None, None]

    row = np.arange(ROWS, dtype=np.float32)[:, None]
    up = row / ROWS_PER_SLOPE
    azimuth = np.linspace(0, 2 * np.pi, COLUMNS, endpoint=False, dtype=np.float32)
    horizon = colour(weather.horizon)
    sky = horizon + (colour(weather.zenith) - horizon) * (1 - np.exp(-4.5 * up))

    distance = 22 / (up[::2] + 0.11)  # The clouds lie in a level plane, and are drawn at half size.
    coordinates = [256 + distance * np.cos(azimuth[::2]), 256 + distance * np.sin(azimuth[::2])]
    density = map_coordinates(noise(rng, (512, 512), 1.7), coordinates, order=1)
    density = density.repeat(2, 0).repeat(2, 1) + np.float32(3 * (weather.cloud_cover - 0.5))
    cloud = colour(weather.cloud) * (1 - 0.09 * (density - 0.7).clip(0, 3))
    sky = sky + (cloud - sky) * ((1.1 * density).clip(0, 1) * (9 * up).clip(0, 0.92))
    from_sun = 2 * (1 - np.cos(azimuth - np.float32(sun))) + 3 * (up - 0.14) ** 2
    sky += (colour((255, 240, 205)) - sky) * (weather.sun_glow / (1 + 14 * from_sun))

    visibility = weather.fog_m / (weather.fog_m + 700)
    for height, roughness, slope, paint, contrast in (
        (rng.uniform(10, 26), 8.0, 1.6, (70, 96, 124), 0.65),
        (rng.uniform(6, 13), 4.0, 1.5, (56, 92, 70), 0.95),
        (4.5, 1.3, 0.7, (34, 64, 36), 1.25),
    ):
        ridge = height + roughness * noise(rng, (COLUMNS,), slope)
        low = slice(0, max(int(ridge.max()) + 2, 1))
        lit = colour(np.multiply(paint, weather.tint))
        land = horizon + (lit - horizon) * (contrast * visibility)
        sky[:, low] += (land - sky[:, low]) * ((ridge - row[low]) / 1.5 + 0.5).clip(0, 1)
    red, green, blue = sky.clip(0, 255).astype(np.uint32)
    packed: NDArray[np.uint32] = red | green << 8 | blue << 16
    return packed
