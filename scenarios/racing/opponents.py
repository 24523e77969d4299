"""Other cars. They are there to be seen: they give way, and nothing ever touches them."""

import math

import numpy as np

from simlog.scenarios.dynamics.compiled import entry
from simlog.scenarios.dynamics.wheel import clip
from simlog.scenarios.racing import textures
from simlog.scenarios.tracks.track import Floats

PANELS = 4
"""Of each car: two sides, the cabin and the tail."""
_HALF_LENGTH, _HALF_WIDTH, _HEIGHT = 2.25, 0.98, 1.2
_ROOM = 3.4  # Between the middles of two cars abreast, m.


def grid(count: int, length: float, chance: np.random.Generator) -> Floats:
    """A row for each car: distance, speed, offset, pace, the side that it likes, and its paint."""
    distance = 30 + (np.arange(count) + 0.3 * chance.random(count)) * (length - 60) / max(count, 1)
    liked = chance.uniform(-1, 1, count)
    paint = chance.integers(0, textures.PAINTS, count)
    pace = chance.uniform(0.6, 1.0, count)
    return np.column_stack([distance, np.zeros(count), 2 * liked, pace, liked, paint])


@entry
def move(
    cars: Floats,
    road: Floats,
    spacing: float,
    half_width: float,
    progress: float,
    offset: float,
    seconds: float,
    panels: Floats,
) -> None:
    """Drive on, keeping clear of our car at `progress` and `offset`, and lay out the panels."""
    count = len(road)
    length, edge = count * spacing, max(half_width - 1.2, 0.0)
    for n in range(min(len(cars), len(panels) // PANELS)):
        car = cars[n]
        index, wanted = int(car[0] / spacing), 60.0
        for ahead in range(0, 240, 6):
            bend = abs(road[(index + ahead) % count, 4]) + 1e-4
            wanted = min(wanted, math.sqrt(13 / bend + 20 * ahead * spacing))
        car[1] = min(wanted * car[3], car[1] + 7 * seconds)
        car[0] = (car[0] + car[1] * seconds) % length
        gap = abs((car[0] - progress + length / 2) % length - length / 2)
        aim = edge * 0.7 * math.sin(car[0] * math.tau / length * 5 + 3 * car[4])
        if gap < 30:
            side = 1.0 if car[2] > offset else -1.0
            if gap > 10 and abs(offset + side * _ROOM) > edge:
                side = -side
            if side * (aim - offset) < _ROOM:
                aim = offset + side * _ROOM
        rate = 3.0 if gap > 10 else 12.0
        car[2] += clip(aim - car[2], -rate * seconds, rate * seconds)

        index = int(car[0] / spacing)
        point, ahead_m = road[index % count], car[0] - index * spacing
        cosine, sine = point[2], point[3]
        x = point[0] + cosine * ahead_m - sine * car[2]
        y = point[1] + sine * ahead_m + cosine * car[2]
        for k in range(PANELS):
            if k < 2:
                back, front = -_HALF_LENGTH, _HALF_LENGTH
                first = second = _HALF_WIDTH * (2 * k - 1)
            else:
                back = front = -0.5 if k == 2 else -_HALF_LENGTH
                first, second = _HALF_WIDTH, -_HALF_WIDTH
            panel = panels[n * PANELS + k]
            panel[0], panel[1] = x + cosine * back - sine * first, y + sine * back + cosine * first
            panel[2] = x + cosine * front - sine * second
            panel[3] = y + sine * front + cosine * second
            panel[4], panel[5], panel[7] = 0.0, _HEIGHT, 0.0
            panel[6] = textures.CARS + 3 * car[5] + (1 if k < 2 else 2 if k == 2 else 0)
