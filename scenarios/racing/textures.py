"""The procedural textures of barriers, boards, trees and cars, as a mipmapped atlas."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

SIZE, MIP_LEVELS = 64, 7  # Each texture is kept at 64, 32, ... 1 texels a side.

Colour = tuple[int, int, int]
_CANVAS_SIZE = 256
_PAINTS: tuple[Colour, ...] = (
    *((205, 32, 36), (24, 84, 190), (245, 196, 24), (236, 238, 240)),
    *((240, 116, 20), (22, 140, 96), (110, 52, 160), (40, 176, 214)),
)
_DARK, _GLASS = (20, 20, 23), (34, 48, 62)

# The index in the atlas of each kind's first texture.
RAIL, TYRES, ADVERTS, BOARDS, TREES, STAND, GANTRY, POST = 0, 1, 3, 7, 10, 14, 15, 16
CAR_TAIL, CAR_SIDE, CAR_CABIN = range(17, 20)
TEXTURES_PER_CAR, PAINT_COUNT = 3, len(_PAINTS)
BOARD_DISTANCES = (50, 100, 150)  # m


def _canvas(colour: Colour, opaque: bool = True) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGBA", (_CANVAS_SIZE, _CANVAS_SIZE), (*colour, 255 if opaque else 0))
    return image, ImageDraw.Draw(image)


def _rail() -> Image.Image:
    image, draw = _canvas((176, 181, 187))
    for top in (0, 80, 160):
        draw.rectangle((0, top + 26, 256, top + 44), (128, 134, 142))
        draw.rectangle((0, top + 68, 256, top + 80), (66, 70, 74))
    draw.rectangle((0, 236, 256, 256), (44, 52, 38))
    draw.rectangle((0, 0, 9, 256), (96, 100, 106))
    return image


def _tyres(colour: Colour) -> Image.Image:
    image, draw = _canvas(_DARK)
    for left in range(0, 256, 32):
        for top in range(0, 256, 64):
            draw.rounded_rectangle((left + 1, top + 3, left + 31, top + 60), 9, colour)
    return image


def _advert(background: Colour, foreground: Colour) -> Image.Image:
    """Symmetric, so that a mirrored frame is one that the camera could have taken."""
    image, draw = _canvas(background)
    draw.rectangle((0, 0, 256, 22), foreground)
    draw.rectangle((0, 226, 256, 256), (60, 62, 64))
    draw.ellipse((112, 64, 144, 190), foreground)
    for left in (40, 156):
        draw.rectangle((left, 104, left + 60, 150), foreground)
    return image


def _board(metres: int) -> Image.Image:
    image, draw = _canvas((70, 72, 76), opaque=False)
    for left in (40, 200):
        draw.rectangle((left, 150, left + 16, 256), (70, 72, 76))
    draw.rectangle((0, 0, 255, 160), (246, 246, 242), _DARK, 6)
    draw.text((128, 80), str(metres), _DARK, ImageFont.load_default(128), "mm", stroke_width=3)
    return image


def _tree(kind: int) -> Image.Image:
    rng = np.random.default_rng(kind)
    leaf = np.array([(58, 104, 44), (84, 120, 46), (34, 78, 48), (44, 88, 42)][kind])
    image, draw = _canvas((40, 72, 36), opaque=False)
    draw.rectangle((120, 150, 136, 256), (66, 50, 38))
    for _ in range(420):
        if kind < 2:
            angle, radius = rng.uniform(0, 2 * np.pi), np.sqrt(rng.random())
            x, y, size = 128 + 104 * radius * np.cos(angle), 112 + 92 * radius * np.sin(angle), 15
        else:
            down = np.sqrt(rng.random())
            x, y, size = 128 + 84 * down * rng.uniform(-1, 1), 8 + 208 * down, 4 + 9 * down
        light = 1.25 - 0.6 * y / 256 + rng.normal(0, 0.13)
        draw.ellipse((x - size, y - size, x + size, y + size), tuple((leaf * light).astype(int)))
    return image


def _stand() -> Image.Image:
    rng = np.random.default_rng(0)
    image, draw = _canvas((74, 78, 88))
    draw.rectangle((0, 0, 256, 26), (226, 228, 232))
    draw.rectangle((0, 26, 256, 66), (38, 42, 50))
    for top in range(70, 210, 14):
        for left in range(0, 256, 8):
            if rng.random() < 0.7:
                draw.rectangle((left, top, left + 5, top + 9), _PAINTS[rng.integers(PAINT_COUNT)])
    draw.rectangle((0, 212, 256, 256), (186, 186, 182))
    draw.rectangle((0, 0, 5, 256), (206, 208, 212))
    return image


def _gantry() -> Image.Image:
    image, draw = _canvas((236, 236, 236))
    for column in range(32):
        for row in range(column % 2, 3, 2):
            draw.rectangle((8 * column, 86 * row, 8 * column + 7, 86 * row + 85), _DARK)
    return image


def _car(paint: Colour) -> list[Image.Image]:
    shade = tuple(round(0.7 * value) for value in paint)
    tail, draw = _canvas(paint, opaque=False)
    for left in (2, 208):
        draw.rounded_rectangle((left, 150, left + 46, 256), 10, _DARK)
    draw.rounded_rectangle((0, 88, 255, 206), 26, paint)
    draw.rectangle((6, 160, 249, 200), shade)
    draw.rectangle((44, 186, 212, 246), _DARK)
    draw.rectangle((76, 122, 180, 148), (40, 40, 44))
    for left in (14, 186):
        draw.rounded_rectangle((left, 116, left + 56, 138), 6, (168, 18, 18))
    for left in (70, 180):
        draw.rectangle((left, 46, left + 6, 90), _DARK)
    draw.rectangle((6, 34, 249, 50), _DARK)

    side, draw = _canvas(paint, opaque=False)
    outline = [(0, 92), (44, 84), (86, 8), (140, 4), (180, 92), (238, 120), (256, 160)]
    draw.polygon([*outline, (256, 230), (0, 214)], paint)
    draw.polygon([(62, 86), (92, 24), (136, 22), (166, 90)], _GLASS)
    draw.rectangle((0, 196, 256, 232), shade)
    draw.rectangle((0, 30, 20, 50), _DARK)
    for middle in (52, 200):
        draw.ellipse((middle - 21, 110, middle + 21, 256), _DARK)
        draw.ellipse((middle - 11, 146, middle + 11, 222), (140, 144, 150))

    cabin, draw = _canvas(paint, opaque=False)
    draw.polygon([(0, 200), (0, 104), (24, 90), (56, 2), (200, 2), (232, 90), (256, 104)], paint)
    draw.rectangle((0, 104, 256, 220), paint)
    draw.polygon([(44, 84), (66, 18), (190, 18), (212, 84)], _GLASS)
    return [tail, side, cabin]


@cache
def atlas() -> NDArray[np.uint32]:
    """Premultiplied RGBA by texture, column and row, with anisotropic mipmaps (a ripmap).

    A wall seen along its length shrinks far more across than down, so each axis has its levels.
    Level n of an axis starts at 2 * (SIZE - (SIZE >> n)).
    """
    images = [
        _rail(),
        *(_tyres(colour) for colour in ((206, 44, 40), (232, 232, 228))),
        _advert((22, 70, 160), (240, 240, 240)),
        _advert((240, 200, 30), _DARK),
        _advert((236, 236, 232), (20, 120, 80)),
        _advert((20, 110, 76), (240, 240, 240)),
        *(_board(metres) for metres in BOARD_DISTANCES),
        *(_tree(kind) for kind in range(4)),
        _stand(),
        _gantry(),
        _canvas((110, 114, 122))[0],
        *(image for paint in _PAINTS for image in _car(paint)),
    ]
    small = (image.convert("RGBa").reduce(_CANVAS_SIZE // SIZE).tobytes() for image in images)
    pixels = np.frombuffer(b"".join(small), np.uint8).reshape(-1, SIZE, SIZE, 4).astype(np.float32)
    for _ in range(2):
        levels = [pixels]
        for _ in range(MIP_LEVELS - 1):
            levels.append((levels[-1][:, ::2] + levels[-1][:, 1::2]) / 2)
        pixels = np.concatenate([*levels, levels[-1]], axis=1).swapaxes(1, 2)
    by_column = np.ascontiguousarray(pixels.swapaxes(1, 2).round().astype(np.uint8))
    return by_column.view(np.uint32)[..., 0]
