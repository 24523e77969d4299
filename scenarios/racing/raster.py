"""Drawing a frame: sky, ground, upright panels from far to near, and the bonnet.

The picture is a pinhole camera's. Pitch moves the horizon and roll shears it, which for a car's
few degrees is within a pixel or two of turning the camera, and keeps upright edges upright.

Pixels are RGBX in a uint32. Each row of ground is drawn in passes, so that all the arithmetic is
in loops that the compiler turns into vector instructions, and only the look-ups are not.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.scenarios.dynamics.compiled import entry, inner
from simlog.scenarios.dynamics.records import Record
from simlog.scenarios.racing import HEIGHT, WIDTH
from simlog.scenarios.racing.motion import KERB
from simlog.scenarios.racing.scenery import CELL
from simlog.scenarios.racing.sky import COLUMNS, PER_SLOPE, ROWS, Floats32
from simlog.scenarios.racing.textures import LEVELS, SIDE
from simlog.scenarios.tracks.track import Floats

Packed = NDArray[np.uint32]

FOCAL = 190.0
"""In pixels: the view is 80 degrees wide."""
HORIZON = 72.0
GRAIN = 256
"""The side of the ground's tile of noise."""
ASPHALT, GRASS, GRAVEL, WHITE, RED, HAZE, TINT = range(7)
"""The rows of the palette."""
_NEAR, _FAR = 0.4, 600.0

f32, u32, i32 = np.float32, np.uint32, np.int32


@inner
def _unit(value: Any) -> Any:
    value = value if value > f32(0) else f32(0)
    return value if value < f32(1) else f32(1)


@inner
def _mix(a: Any, b: Any, share: Any) -> Any:
    return a + (b - a) * share


@inner
def _byte(value: Any) -> Any:
    return i32(value if value < f32(255) else f32(255))


@inner
def _index(value: Any, last: Any) -> Any:
    value = value if value > f32(0) else f32(0)
    return i32(value if value < last else last)


@inner
def _wave(place: Any) -> Any:
    """Nearly a sine, with a period of 1."""
    part = place - np.floor(place) - f32(0.5)
    return f32(16) * part * (abs(part) - f32(0.5))


@inner
def _stripes(place: Any, sharpness: Any) -> Any:
    """0 and 1 in turn with a period of 1, fading to a half as they blur."""
    wave = abs(place - np.floor(place) - f32(0.5)) - f32(0.25)
    return _unit(f32(0.5) + wave * sharpness)


@inner
def _blend(colour: Any, under: Any, keep: Any) -> Any:
    """`colour` plus `keep` 256ths of `under`, with red and blue in one multiplication."""
    red_blue = ((under & 0xFF00FF) * keep >> 8) & 0xFF00FF
    return colour + red_blue + (((under & 0xFF00) * keep >> 8) & 0xFF00)


@entry
def draw_sky(out: Packed, eye: Record, panorama: Packed) -> None:
    flat = panorama.reshape(ROWS * COLUMNS)
    column, where = np.empty(WIDTH, i32), np.empty(WIDTH, u32)
    scale, level = np.empty(WIDTH, f32), np.empty(WIDTH, f32)
    for x in range(WIDTH):
        right = x + 0.5 - WIDTH / 2
        azimuth = eye.yaw - math.atan(right / FOCAL)
        column[x] = math.floor(azimuth * COLUMNS / math.tau) % COLUMNS
        scale[x] = PER_SLOPE / math.sqrt(FOCAL * FOCAL + right * right)
        level[x] = eye.horizon + eye.tilt * right
    for y in range(min(int(eye.horizon + abs(eye.tilt) * WIDTH / 2) + 2, HEIGHT)):
        for x in range(WIDTH):
            where[x] = _index((level[x] - f32(y)) * scale[x], f32(ROWS - 1)) * COLUMNS + column[x]
        for x in range(WIDTH):
            out[y, x] = flat[where[x]]


@entry
def draw_ground(
    out: Packed,
    eye: Record,
    nearest: NDArray[np.uint16],
    road: Floats32,
    grain: Floats32,
    palette: Floats32,
    last_row: int,
) -> None:
    cells, tile = nearest.reshape(nearest.size), grain.reshape(GRAIN * GRAIN)
    rows, columns = nearest.shape
    xs, ys, depths = np.empty(WIDTH, f32), np.empty(WIDTH, f32), np.empty(WIDTH, f32)
    cell, speck = np.empty(WIDTH, u32), np.empty(WIDTH, u32)
    near, specks = np.empty((4, 2 * WIDTH), f32), np.empty(WIDTH, f32)
    near_pairs, road_pairs = near.view(np.uint64), road.view(np.uint64)  # Half the look-ups.
    looks = np.empty((7, WIDTH), f32)
    cosine, sine, height = f32(math.cos(eye.yaw)), f32(math.sin(eye.yaw)), f32(eye.z)
    eye_x, eye_y, tilt, half = f32(eye.x), f32(eye.y), f32(eye.tilt), f32(eye.half_width)
    sight, shadows, drift = f32(eye.sight_m), f32(eye.shadows), f32(eye.drift)
    mask, per_pixel = i32(GRAIN - 1), f32(1 / FOCAL)
    for y in range(max(int(eye.horizon - abs(eye.tilt) * WIDTH / 2), 0), min(last_row, HEIGHT)):
        down = f32(y + 0.5 - eye.horizon)
        for x in range(WIDTH):
            right = f32(x) + f32(0.5 - WIDTH / 2)
            below = down - tilt * right
            depth = height * f32(FOCAL) / (below if below > f32(0.3) else f32(0.3))
            side = right * per_pixel
            px, py = eye_x + depth * (cosine + side * sine), eye_y + depth * (sine - side * cosine)
            xs[x], ys[x], depths[x] = px, py, depth
            row = _index(py * f32(1 / CELL), f32(rows - 1))
            cell[x] = row * i32(columns) + _index(px * f32(1 / CELL), f32(columns - 1))
            speck[x] = (i32(py * f32(22)) & mask) * GRAIN + (i32(px * f32(22)) & mask)
        for x in range(WIDTH):
            point = cells[cell[x]]
            for pair in range(4):
                near_pairs[pair, x] = road_pairs[point, pair]
            specks[x] = tile[speck[x]]

        for x in range(WIDTH):
            dx, dy = xs[x] - near[0, 2 * x], ys[x] - near[0, 2 * x + 1]
            tx, ty = near[1, 2 * x], near[1, 2 * x + 1]
            bend, distance = near[2, 2 * x], near[2, 2 * x + 1]
            has_kerb, trap = near[3, 2 * x], near[3, 2 * x + 1]
            left, ahead = dy * tx - dx * ty, dx * tx + dy * ty
            squeeze = f32(1) - bend * left
            ahead /= squeeze if squeeze > f32(0.2) else f32(0.2)
            left -= f32(0.5) * bend * squeeze * ahead * ahead
            along, beyond = distance + ahead, abs(left) - half
            # How many pixels a metre covers, across the road and along it, blurs every edge.
            depth = depths[x]
            wide, long = depth * per_pixel, f32(1) * per_pixel * depth / height
            rx, ry = xs[x] - eye_x, ys[x] - eye_y
            across = f32(1) / (abs(cosine * tx + sine * ty) * wide + abs(ry * tx - rx * ty) * long)
            onward = f32(1) / (abs(sine * tx - cosine * ty) * wide + abs(rx * tx + ry * ty) * long)
            paved = _unit(f32(0.5) - beyond * across)
            inner_road = _unit(f32(0.5) - (beyond + f32(0.22)) * across)
            kerb = (_unit(f32(0.5) - (beyond - f32(KERB)) * across) - paved) * has_kerb
            red = kerb * _stripes(along * f32(1 / 4), f32(4) * onward)
            start = inner_road * _unit(f32(0.5) - (abs(along - f32(1)) - f32(0.3)) * onward)
            start *= _unit(f32(0.6) * onward)
            trap = trap if left > f32(0) else -trap
            gravel = _unit(f32(0.5) + (beyond - f32(2.2)) * across)
            gravel *= _unit(f32(0.5) + (trap - beyond) * across)
            green = _unit(f32(1) - paved - kerb - gravel)
            mown = _stripes(along * f32(1 / 16), f32(16) * onward) - f32(0.5)
            looks[0, x], looks[2, x], looks[4, x] = inner_road - start, gravel, red
            looks[1, x] = green * (f32(1) + f32(0.13) * mown * _unit(f32(14) - beyond))
            looks[3, x] = paved - inner_road + kerb - red + start
            rough = (f32(0.055) + f32(0.07) * (green + gravel)) * _unit(f32(11) / depth - f32(0.15))
            cloud = _wave((xs[x] + drift) * f32(1 / 173) + f32(0.2) * _wave(ys[x] * f32(1 / 67)))
            cloud += _wave(ys[x] * f32(1 / 131) + f32(0.15) * _wave(xs[x] * f32(1 / 47)))
            worn = _wave(left * f32(0.31) + f32(0.3) * _wave(along * f32(1 / 37)))
            light = f32(1) + rough * specks[x] + f32(0.025) * worn * _unit(across * f32(0.5))
            looks[5, x] = light * (f32(1) - shadows * _unit(cloud * f32(2.5) - f32(1)))
            looks[6, x] = depth / (depth + sight)
        line = out[y]
        for x in range(WIDTH):
            packed = i32(0)
            for c in range(3):
                value = f32(0)
                for material in range(5):
                    value += looks[material, x] * palette[material, c]
                value = _mix(value * looks[5, x], palette[HAZE, c], looks[6, x])
                packed |= _byte(value) << 8 * c
            below = down - tilt * (f32(x) + f32(0.5 - WIDTH / 2))
            ground = -i32(below > f32(0))  # A branch would make each palette entry a gather.
            line[x] = u32(packed & ground | i32(line[x]) & ~ground)


@inner
def _level(texels: float) -> tuple[int, int]:
    """Where the level for this many texels a pixel starts, and its size."""
    level = 0
    while texels > 1.3 and level < LEVELS - 1:
        texels, level = texels / 2, level + 1
    return 2 * (SIDE - (SIDE >> level)), SIDE >> level


@inner
def _scaled(palette: Floats32, row: int, by: float) -> tuple[int, int, int]:
    return int(palette[row, 0] * by), int(palette[row, 1] * by), int(palette[row, 2] * by)


@inner
def _draw_panel(out: Packed, eye: Record, seen: Floats, atlas: Packed, palette: Floats32) -> None:
    x0, x1, w0, w1, u0, u1 = seen[0], seen[1], seen[2], seen[3], seen[4], seen[5]
    bottom, top, texture = eye.z - seen[6], eye.z - seen[7], atlas[int(seen[8]) % len(atlas)]
    clear = eye.sight_m / (eye.sight_m + 2 / (w0 + w1))
    gr, gg, gb = _scaled(palette, TINT, 256 * clear * seen[9])
    hr, hg, hb = _scaled(palette, HAZE, 1 - clear)
    across, columns = _level(SIDE / (x1 - x0) * abs(u1 / w1 - u0 / w0))
    for x in range(int(max(x0, 0.0)), math.ceil(min(x1, WIDTH))):
        start, end = max(x0, x), min(x1, x + 1)
        share = ((start + end) / 2 - x0) / (x1 - x0)
        w = w0 + share * (w1 - w0)
        level = eye.horizon + eye.tilt * (x + 0.5 - WIDTH / 2)
        y0, y1 = level + top * FOCAL * w, level + bottom * FOCAL * w
        down, rows = _level(SIDE / (y1 - y0))
        column = across + min(max(int((u0 + share * (u1 - u0)) / w * columns), 0), columns - 1)
        # Panels that meet must leave no seam, so the one that holds a pixel's middle fills it.
        cover = 1.0 if start <= x + 0.5 <= end else end - start
        per_row = rows / (y1 - y0)
        first, last = int(max(y0, 0.0)), math.ceil(min(y1, HEIGHT)) - 1
        for y in range(first, last + 1):
            row = min(max(int((y + 0.5 - y0) * per_row), 0), rows - 1)
            texel = np.int64(texture[u32(column), u32(down + row)])
            alpha = texel >> 24
            if alpha:
                r = min((texel & 255) * gr + hr * alpha >> 8, alpha)
                g = min((texel >> 8 & 255) * gg + hg * alpha >> 8, alpha)
                b = min((texel >> 16 & 255) * gb + hb * alpha >> 8, alpha)
                colour = r | g << 8 | b << 16
                if alpha < 255 or cover < 1 or y in (first, last):
                    part = int(256 * cover * (min(y1, y + 1) - max(y0, y)))
                    under = np.int64(out[u32(y), u32(x)])
                    colour = _blend(_blend(0, colour, part), under, 255 - (alpha * part >> 8))
                out[u32(y), u32(x)] = colour


@entry
def draw_panels(out: Packed, eye: Record, panels: Floats, atlas: Packed, palette: Floats32) -> None:
    cosine, sine = math.cos(eye.yaw), math.sin(eye.yaw)
    seen, depths, count = np.empty((len(panels), 10)), np.empty(len(panels)), 0
    for i in range(len(panels)):
        ax, ay = panels[i, 0] - eye.x, panels[i, 1] - eye.y
        bx, by = panels[i, 2] - eye.x, panels[i, 3] - eye.y
        z0, z1 = ax * cosine + ay * sine, bx * cosine + by * sine
        r0, r1 = ax * sine - ay * cosine, bx * sine - by * cosine
        if panels[i, 7]:
            z0 = z1 = (z0 + z1) / 2
            r0, r1 = (r0 + r1 - bx + ax) / 2, (r0 + r1 + bx - ax) / 2
        if not _NEAR < max(z0, z1) < _FAR:
            continue
        depths[count] = -((z0 + z1) ** 2) - (r0 + r1) ** 2
        u0, u1 = 0.0, 1.0
        if z0 < _NEAR:
            u0 = (_NEAR - z0) / (z1 - z0)
            z0, r0 = _NEAR, r0 + u0 * (r1 - r0)
        elif z1 < _NEAR:
            u1 = (_NEAR - z0) / (z1 - z0)
            z1, r1 = _NEAR, r0 + u1 * (r1 - r0)
        x0, x1 = WIDTH / 2 + FOCAL * r0 / z0, WIDTH / 2 + FOCAL * r1 / z1
        if x0 > x1:
            x0, x1, z0, z1, u0, u1 = x1, x0, z1, z0, u1, u0
        if x1 <= 0 or x0 >= WIDTH or not x1 - x0 > 0.02:
            continue
        row = seen[count]
        row[0], row[1], row[2], row[3], row[4], row[5] = x0, x1, 1 / z0, 1 / z1, u0 / z0, u1 / z1
        row[6], row[7], row[8], row[9] = panels[i, 4], panels[i, 5], panels[i, 6], 1.0
        if not panels[i, 7]:
            lit = abs((bx - ax) * eye.sun_y - (by - ay) * eye.sun_x)
            row[9] = 0.8 + 0.2 * lit / math.sqrt((bx - ax) ** 2 + (by - ay) ** 2)
        count += 1
    for i in np.argsort(depths[:count]):
        _draw_panel(out, eye, seen[i], atlas, palette)


@entry
def finish(out: Packed, bonnet: Packed, exposure: float) -> None:
    """Lay the bonnet over the last rows, and set the brightness, which is at most 1."""
    first, gain = HEIGHT - len(bonnet), u32(256 * exposure)
    for y in range(HEIGHT):
        line = out[y]
        if y >= first:
            over = bonnet[y - first]
            for x in range(WIDTH):
                line[x] = _blend(over[x] & u32(0xFFFFFF), line[x], u32(255) - (over[x] >> u32(24)))
        for x in range(WIDTH):
            line[x] = _blend(u32(0), line[x], gain)
