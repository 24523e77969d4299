"""The software rasteriser: sky, ray-cast ground, quads by the painter's algorithm, and the bonnet.

The projection is a pinhole camera's. Pitch moves the horizon and roll shears it, which for a car's
few degrees is within a pixel or two of rotating the camera, and keeps upright edges upright.

Pixels are RGBX in a uint32. Each row of ground is drawn in passes, so that the arithmetic is in
loops that the compiler vectorises, and only the look-ups are not.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simlog.scenarios.dynamics.compiled import entry, inner
from simlog.scenarios.dynamics.records import Record, Records, record_type
from simlog.scenarios.racing import HEIGHT, WIDTH
from simlog.scenarios.racing.circuit import KERB_WIDTH
from simlog.scenarios.racing.scenery import CELL_M
from simlog.scenarios.racing.sky import COLUMNS, ROWS, ROWS_PER_SLOPE, Floats32
from simlog.scenarios.racing.textures import MIP_LEVELS, SIZE

Packed = NDArray[np.uint32]

FOCAL, HORIZON = 190.0, 72.0  # Pixels: a view 80 degrees wide, and the horizon's row at rest.
NOISE_SIZE, _NOISE_PER_M = 256, 22  # Texels of the ground's noise texture.
_ASPHALT, _GRASS, _GRAVEL, _WHITE, _KERB, _FOG, _TINT = range(7)  # The rows of the palette.
_MATERIALS, _LIGHT = _FOG, _TINT  # A pixel's weights: each material, the fog, and the light.
_XY, _TANGENT, _CURVATURE_DISTANCE, _KERB_GRAVEL = range(4)  # Pairs of `Scenery.road`'s columns.
_LINE_M, _GRAVEL_FROM_M, _MOWN_M = 0.22, 2.2, 14  # From the road's edge.
_KERB_PERIOD_M, _MOWN_PERIOD_M = 4, 16
_NEAR, _FAR = 0.4, 600.0  # The clipping planes, m.
_MIN_QUAD_PIXELS, _MAX_TEXELS_PER_PIXEL = 0.02, 1.3
# A quad on the screen. w is 1 / depth, and u is divided by depth for perspective correction.
_PROJECTED = record_type("x0", "x1", "w0", "w1", "u0", "u1", "bottom", "top", "texture", "light")

f32, u32, i32 = np.float32, np.uint32, np.int32
_MIN_BELOW, _MIN_STRETCH = f32(0.3), f32(0.2)  # Least divisors: rows below the horizon, a ratio.


@inner
def _clamp(value: Any) -> Any:
    value = value if value > f32(0) else f32(0)
    return value if value < f32(1) else f32(1)


@inner
def _byte(value: Any) -> Any:
    return i32(value if value < f32(255) else f32(255))


@inner
def _index(value: Any, last: Any) -> Any:
    value = value if value > f32(0) else f32(0)
    return i32(value if value < last else last)


@inner
def _wave(phase: Any) -> Any:
    """Nearly a sine, with a period of 1."""
    part = phase - np.floor(phase) - f32(0.5)
    return f32(16) * part * (abs(part) - f32(0.5))


@inner
def _stripes(phase: Any, sharpness: Any) -> Any:
    """An antialiased square wave from 0 to 1 with a period of 1. Blur fades it to a half."""
    wave = abs(phase - np.floor(phase) - f32(0.5)) - f32(0.25)
    return _clamp(f32(0.5) + wave * sharpness)


@inner
def _blend(colour: Any, under: Any, keep: Any) -> Any:
    """`colour` plus `keep` 256ths of `under`, with red and blue in one multiplication."""
    red_blue = ((under & 0xFF00FF) * keep >> 8) & 0xFF00FF
    return colour + red_blue + (((under & 0xFF00) * keep >> 8) & 0xFF00)


@entry
def draw_sky(out: Packed, eye: Record, panorama: Packed) -> None:
    flat = panorama.reshape(ROWS * COLUMNS)
    column, texel = np.empty(WIDTH, i32), np.empty(WIDTH, u32)
    scale, level = np.empty(WIDTH, f32), np.empty(WIDTH, f32)
    for x in range(WIDTH):
        right = x + 0.5 - WIDTH / 2
        azimuth = eye.yaw - math.atan(right / FOCAL)
        column[x] = math.floor(azimuth * COLUMNS / math.tau) % COLUMNS
        scale[x] = ROWS_PER_SLOPE / math.sqrt(FOCAL * FOCAL + right * right)
        level[x] = eye.horizon + eye.tilt * right
    for y in range(min(int(eye.horizon + abs(eye.tilt) * WIDTH / 2) + 2, HEIGHT)):
        for x in range(WIDTH):
            texel[x] = _index((level[x] - f32(y)) * scale[x], f32(ROWS - 1)) * COLUMNS + column[x]
        for x in range(WIDTH):
            out[y, x] = flat[texel[x]]


@entry
def draw_ground(
    out: Packed,
    eye: Record,
    nearest: NDArray[np.uint16],
    road: Floats32,
    noise: Floats32,
    palette: Floats32,
    last_row: int,
) -> None:
    cells, tile = nearest.reshape(nearest.size), noise.reshape(NOISE_SIZE * NOISE_SIZE)
    rows, columns = nearest.shape
    xs, ys, depths = np.empty(WIDTH, f32), np.empty(WIDTH, f32), np.empty(WIDTH, f32)
    cell, texel = np.empty(WIDTH, u32), np.empty(WIDTH, u32)
    near, grains = np.empty((4, 2 * WIDTH), f32), np.empty(WIDTH, f32)
    near_pairs, road_pairs = near.view(np.uint64), road.view(np.uint64)  # Half the look-ups.
    weights = np.empty((_LIGHT + 1, WIDTH), f32)
    cos, sin, height = f32(math.cos(eye.yaw)), f32(math.sin(eye.yaw)), f32(eye.z)
    eye_x, eye_y, tilt, half = f32(eye.x), f32(eye.y), f32(eye.tilt), f32(eye.half_width)
    fog_m, shadows, cloud_x = f32(eye.fog_m), f32(eye.shadows), f32(eye.cloud_x)
    mask, per_pixel = i32(NOISE_SIZE - 1), f32(1 / FOCAL)
    for y in range(max(int(eye.horizon - abs(eye.tilt) * WIDTH / 2), 0), min(last_row, HEIGHT)):
        down = f32(y + 0.5 - eye.horizon)
        for x in range(WIDTH):
            right = f32(x) + f32(0.5 - WIDTH / 2)
            below = down - tilt * right
            depth = height * f32(FOCAL) / (below if below > _MIN_BELOW else _MIN_BELOW)
            side = right * per_pixel
            px, py = eye_x + depth * (cos + side * sin), eye_y + depth * (sin - side * cos)
            xs[x], ys[x], depths[x] = px, py, depth
            row = _index(py * f32(1 / CELL_M), f32(rows - 1))
            cell[x] = row * i32(columns) + _index(px * f32(1 / CELL_M), f32(columns - 1))
            u, v = i32(px * f32(_NOISE_PER_M)) & mask, i32(py * f32(_NOISE_PER_M)) & mask
            texel[x] = v * NOISE_SIZE + u
        for x in range(WIDTH):
            point = cells[cell[x]]
            for pair in range(4):
                near_pairs[pair, x] = road_pairs[point, pair]
            grains[x] = tile[texel[x]]

        for x in range(WIDTH):
            dx, dy = xs[x] - near[_XY, 2 * x], ys[x] - near[_XY, 2 * x + 1]
            tx, ty = near[_TANGENT, 2 * x], near[_TANGENT, 2 * x + 1]
            curvature = near[_CURVATURE_DISTANCE, 2 * x]
            distance = near[_CURVATURE_DISTANCE, 2 * x + 1]
            has_kerb, trap = near[_KERB_GRAVEL, 2 * x], near[_KERB_GRAVEL, 2 * x + 1]
            left, ahead = dy * tx - dx * ty, dx * tx + dy * ty
            stretch = f32(1) - curvature * left
            ahead /= stretch if stretch > _MIN_STRETCH else _MIN_STRETCH
            left -= f32(0.5) * curvature * stretch * ahead * ahead
            along, beyond = distance + ahead, abs(left) - half
            # Edges are antialiased by the pixels that a metre covers, across and along the road.
            depth = depths[x]
            wide, long = depth * per_pixel, f32(1) * per_pixel * depth / height
            rx, ry = xs[x] - eye_x, ys[x] - eye_y
            across = f32(1) / (abs(cos * tx + sin * ty) * wide + abs(ry * tx - rx * ty) * long)
            lengthwise = f32(1) / (abs(sin * tx - cos * ty) * wide + abs(rx * tx + ry * ty) * long)
            paved = _clamp(f32(0.5) - beyond * across)
            asphalt = _clamp(f32(0.5) - (beyond + f32(_LINE_M)) * across)
            kerb = (_clamp(f32(0.5) - (beyond - f32(KERB_WIDTH)) * across) - paved) * has_kerb
            red = kerb * _stripes(along * f32(1 / _KERB_PERIOD_M), f32(_KERB_PERIOD_M) * lengthwise)
            start = asphalt * _clamp(f32(0.5) - (abs(along - f32(1)) - f32(0.3)) * lengthwise)
            start *= _clamp(f32(0.6) * lengthwise)
            trap = trap if left > f32(0) else -trap
            gravel = _clamp(f32(0.5) + (beyond - f32(_GRAVEL_FROM_M)) * across)
            gravel *= _clamp(f32(0.5) + (trap - beyond) * across)
            green = _clamp(f32(1) - paved - kerb - gravel)
            mown = _stripes(along * f32(1 / _MOWN_PERIOD_M), f32(_MOWN_PERIOD_M) * lengthwise)
            mown = f32(0.13) * (mown - f32(0.5)) * _clamp(f32(_MOWN_M) - beyond)
            weights[_ASPHALT, x], weights[_GRAVEL, x] = asphalt - start, gravel
            weights[_GRASS, x], weights[_KERB, x] = green * (f32(1) + mown), red
            weights[_WHITE, x] = paved - asphalt + kerb - red + start
            rough = f32(0.055) + f32(0.07) * (green + gravel)
            rough *= _clamp(f32(11) / depth - f32(0.15))
            cloud = _wave((xs[x] + cloud_x) * f32(1 / 173) + f32(0.2) * _wave(ys[x] * f32(1 / 67)))
            cloud += _wave(ys[x] * f32(1 / 131) + f32(0.15) * _wave(xs[x] * f32(1 / 47)))
            worn = _wave(left * f32(0.31) + f32(0.3) * _wave(along * f32(1 / 37)))
            light = f32(1) + rough * grains[x] + f32(0.025) * worn * _clamp(across * f32(0.5))
            weights[_LIGHT, x] = light * (f32(1) - shadows * _clamp(cloud * f32(2.5) - f32(1)))
            weights[_FOG, x] = depth / (depth + fog_m)
        line = out[y]
        for x in range(WIDTH):
            packed = i32(0)
            for c in range(3):
                value = f32(0)
                for material in range(_MATERIALS):
                    value += weights[material, x] * palette[material, c]
                value *= weights[_LIGHT, x]
                value += (palette[_FOG, c] - value) * weights[_FOG, x]
                packed |= _byte(value) << 8 * c
            below = down - tilt * (f32(x) + f32(0.5 - WIDTH / 2))
            ground = -i32(below > f32(0))  # A branch would make each palette entry a gather.
            line[x] = u32(packed & ground | i32(line[x]) & ~ground)


@inner
def _mip_level(texels: float) -> tuple[int, int]:
    """The offset and the size of the mip level for this many texels a pixel."""
    level = 0
    while texels > _MAX_TEXELS_PER_PIXEL and level < MIP_LEVELS - 1:
        texels, level = texels / 2, level + 1
    return 2 * (SIZE - (SIZE >> level)), SIZE >> level


@inner
def _scaled(palette: Floats32, row: int, gain: float) -> tuple[int, int, int]:
    return int(palette[row, 0] * gain), int(palette[row, 1] * gain), int(palette[row, 2] * gain)


@inner
def _draw_quad(out: Packed, eye: Record, quad: Record, atlas: Packed, palette: Floats32) -> None:
    x0, x1, w0, w1, u0, u1 = quad.x0, quad.x1, quad.w0, quad.w1, quad.u0, quad.u1
    bottom, top = eye.z - quad.bottom, eye.z - quad.top
    texture = atlas[int(quad.texture) % len(atlas)]
    visibility = eye.fog_m / (eye.fog_m + 2 / (w0 + w1))
    gain_r, gain_g, gain_b = _scaled(palette, _TINT, 256 * visibility * quad.light)
    fog_r, fog_g, fog_b = _scaled(palette, _FOG, 1 - visibility)
    across, columns = _mip_level(SIZE / (x1 - x0) * abs(u1 / w1 - u0 / w0))
    for x in range(int(max(x0, 0.0)), math.ceil(min(x1, WIDTH))):
        start, end = max(x0, x), min(x1, x + 1)
        share = ((start + end) / 2 - x0) / (x1 - x0)
        w = w0 + share * (w1 - w0)
        level = eye.horizon + eye.tilt * (x + 0.5 - WIDTH / 2)
        y0, y1 = level + top * FOCAL * w, level + bottom * FOCAL * w
        down, rows = _mip_level(SIZE / (y1 - y0))
        column = across + min(max(int((u0 + share * (u1 - u0)) / w * columns), 0), columns - 1)
        # Quads that meet must leave no seam, so the one that covers a pixel's centre fills it.
        coverage = 1.0 if start <= x + 0.5 <= end else end - start
        per_row = rows / (y1 - y0)
        first, last = int(max(y0, 0.0)), math.ceil(min(y1, HEIGHT)) - 1
        for y in range(first, last + 1):
            row = min(max(int((y + 0.5 - y0) * per_row), 0), rows - 1)
            texel = np.int64(texture[u32(column), u32(down + row)])
            alpha = texel >> 24
            if alpha:
                r = min((texel & 255) * gain_r + fog_r * alpha >> 8, alpha)
                g = min((texel >> 8 & 255) * gain_g + fog_g * alpha >> 8, alpha)
                b = min((texel >> 16 & 255) * gain_b + fog_b * alpha >> 8, alpha)
                colour = r | g << 8 | b << 16
                if alpha < 255 or coverage < 1 or y in (first, last):
                    part = int(256 * coverage * (min(y1, y + 1) - max(y0, y)))
                    under = np.int64(out[u32(y), u32(x)])
                    colour = _blend(_blend(0, colour, part), under, 255 - (alpha * part >> 8))
                out[u32(y), u32(x)] = colour


@entry
def draw_quads(out: Packed, eye: Record, quads: Records, atlas: Packed, palette: Floats32) -> None:
    cos, sin = math.cos(eye.yaw), math.sin(eye.yaw)
    projected, depths, count = np.empty(len(quads), _PROJECTED), np.empty(len(quads)), 0
    for quad in quads:
        ax, ay, bx, by = quad.x0 - eye.x, quad.y0 - eye.y, quad.x1 - eye.x, quad.y1 - eye.y
        z0, z1 = ax * cos + ay * sin, bx * cos + by * sin
        r0, r1 = ax * sin - ay * cos, bx * sin - by * cos
        if quad.billboard:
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
        if x1 <= 0 or x0 >= WIDTH or not x1 - x0 > _MIN_QUAD_PIXELS:
            continue
        row = projected[count]
        row.x0, row.x1, row.w0, row.w1, row.u0, row.u1 = x0, x1, 1 / z0, 1 / z1, u0 / z0, u1 / z1
        row.bottom, row.top, row.texture, row.light = quad.bottom, quad.top, quad.texture, 1.0
        if not quad.billboard:  # Ambient plus Lambertian light.
            lit = abs((bx - ax) * eye.sun_y - (by - ay) * eye.sun_x)
            row.light = 0.8 + 0.2 * lit / math.sqrt((bx - ax) ** 2 + (by - ay) ** 2)
        count += 1
    for i in np.argsort(depths[:count]):
        _draw_quad(out, eye, projected[i], atlas, palette)


@entry
def composite(out: Packed, bonnet: Packed, exposure: float) -> None:
    """Composite the bonnet over the last rows, and apply the exposure, which is at most 1."""
    first, gain = HEIGHT - len(bonnet), u32(256 * exposure)
    for y in range(HEIGHT):
        line = out[y]
        if y >= first:
            over = bonnet[y - first]
            for x in range(WIDTH):
                line[x] = _blend(over[x] & u32(0xFFFFFF), line[x], u32(255) - (over[x] >> u32(24)))
        for x in range(WIDTH):
            line[x] = _blend(u32(0), line[x], gain)
