"""Captions and grids. Users' text is drawn as pixels, so nothing in it can act as markup."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

GREEN, RED, BLACK = (0, 170, 70), (230, 40, 40), (0, 0, 0)
LINE = 15  # The height of a line of text, in pixels.


def blank(height: int, width: int) -> np.ndarray:
    return np.full((height, width, 3), 255, np.uint8)


def enlarged(image: np.ndarray, height: int) -> np.ndarray:
    """To a height, with the pixels left visible."""
    width = max(round(image.shape[1] * height / image.shape[0]), 1)
    method = cv2.INTER_NEAREST if height > image.shape[0] else cv2.INTER_AREA
    return cv2.resize(np.ascontiguousarray(image), (width, height), interpolation=method)


@functools.cache
def _font() -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf"):  # These cover more scripts than Pillow's.
        try:
            return ImageFont.truetype(name, LINE - 4)
        except OSError:
            continue
    return ImageFont.load_default(LINE - 3)


def written(image: np.ndarray, texts: Sequence[tuple[float, float, str, Colour]]) -> np.ndarray:
    """Each text has its left, its top and its colour, and gets a white rim."""
    picture = Image.fromarray(image)
    pen = ImageDraw.Draw(picture)
    for left, top, text, colour in texts:
        line = " ".join(text[:200].encode(errors="replace").decode().split())
        pen.text((left, top), line, colour, _font(), stroke_width=1, stroke_fill="white")
    return np.array(picture)


def captioned(image: np.ndarray, *lines: tuple[str, Colour]) -> np.ndarray:
    below = blank(LINE * len(lines), image.shape[1])
    texts = [(1, LINE * number, text, colour) for number, (text, colour) in enumerate(lines)]
    return np.vstack([image, written(below, texts)])


def grid(tiles: Sequence[np.ndarray], columns: int, gap: int = 6) -> np.ndarray:
    height, width = (max(tile.shape[axis] for tile in tiles) + gap for axis in (0, 1))
    columns = min(columns, len(tiles))
    sheet = blank(-(-len(tiles) // columns) * height + gap, columns * width + gap)
    for number, tile in enumerate(tiles):
        top, left = gap + number // columns * height, gap + number % columns * width
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return sheet


def spread(total: int, count: int) -> list[int]:
    """Up to `count` evenly spaced numbers below `total`. Splits are often sorted by class."""
    return np.linspace(0, total - 1, min(count, total)).astype(int).tolist()


def film_strip(clip: np.ndarray, height: int = 80) -> np.ndarray:
    return np.hstack([enlarged(clip[number], height) for number in spread(len(clip), 4)])


def plot_points(image: np.ndarray, pixels: np.ndarray, colours: np.ndarray) -> None:
    """Colours the pixels [n, 2], given as (x, y), that fall within the image."""
    size: Sequence[int] = image.shape[1::-1]
    within = ((pixels >= 0) & (pixels < size)).all(1)
    columns, rows = pixels[within].astype(int).T
    image[rows, columns] = colours[within]
