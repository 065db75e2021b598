"""Captions and grids, drawn on uint8 RGB arrays [height, width, 3].

Users' text is drawn as pixels, so nothing in it can act as markup.
"""

import functools
import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

GREEN = (0, 170, 70)
RED = (230, 40, 40)
BLACK = (0, 0, 0)
LINE_HEIGHT = 15  # The height of a line of text, in pixels.

_SYSTEM_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf")  # They cover more scripts than Pillow's.
_SYSTEM_FONT_SIZE = LINE_HEIGHT - 4
_PILLOW_FONT_SIZE = LINE_HEIGHT - 3
_MAX_CHARACTERS = 200
_FILM_STRIP_FRAMES = 4
_NAME_LINES = 2


def blank(height: int, width: int) -> np.ndarray:
    """Returns a white image."""
    return np.full((height, width, 3), 255, np.uint8)


def resized_to_height(image: np.ndarray, height: int) -> np.ndarray:
    """Resizes an image to a height, in its own proportions. Enlarged pixels stay sharp."""
    old_height, old_width = image.shape[:2]
    width = max(round(old_width * height / old_height), 1)
    method = cv2.INTER_NEAREST if height > old_height else cv2.INTER_AREA
    return cv2.resize(np.ascontiguousarray(image), (width, height), interpolation=method)


def with_text(image: np.ndarray, texts: Sequence[tuple[float, float, str, Colour]]) -> np.ndarray:
    """Returns a copy of an image with each (left, top, text, colour) on it, outlined in white."""
    picture = Image.fromarray(image)
    pen = ImageDraw.Draw(picture)
    for left, top, text, colour in texts:
        pen.text((left, top), _one_line(text), colour, _font(), stroke_width=1, stroke_fill="white")
    return np.array(picture)


def width_of(text: str) -> int:
    """Returns how many pixels a line of text takes."""
    return int(_font().getlength(_one_line(text)))


def captioned(image: np.ndarray, *lines: tuple[str, Colour]) -> np.ndarray:
    """Returns an image with a line below it for each (text, colour)."""
    margin = blank(LINE_HEIGHT * len(lines), image.shape[1])
    texts = [(1, LINE_HEIGHT * number, text, colour) for number, (text, colour) in enumerate(lines)]
    return np.vstack([image, with_text(margin, texts)])


def named(image: np.ndarray, name: str, min_width: int, *lines: tuple[str, Colour]) -> np.ndarray:
    """Does what `captioned` does, and adds a file's name, or its end if two lines are too short."""
    padding = blank(image.shape[0], max(min_width - image.shape[1], 0))
    image = np.hstack([image, padding])
    rest = _one_line(name[-_MAX_CHARACTERS:])
    pieces: list[str] = []
    while len(pieces) < _NAME_LINES and rest:
        # From the end, which tells files apart.
        fitting = (
            cut for cut in range(len(rest)) if _font().getlength(rest[cut:]) < image.shape[1] - 2
        )
        cut = next(fitting, len(rest) - 1)
        pieces.insert(0, rest[cut:])
        rest = rest[:cut]
    if rest:
        pieces[0] = "..." + pieces[0][3:]
    return captioned(image, *lines, *((piece, BLACK) for piece in pieces))


def grid(tiles: Sequence[np.ndarray], columns: int, gap: int = 6) -> np.ndarray:
    """Lays out images row by row, in cells that fit the largest, with `gap` pixels around each."""
    cell_height = max(tile.shape[0] for tile in tiles) + gap
    cell_width = max(tile.shape[1] for tile in tiles) + gap
    columns = min(columns, len(tiles))
    rows = math.ceil(len(tiles) / columns)
    sheet = blank(rows * cell_height + gap, columns * cell_width + gap)
    for number, tile in enumerate(tiles):
        row, column = divmod(number, columns)
        top = gap + row * cell_height
        left = gap + column * cell_width
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return sheet


def evenly_spaced(total: int, count: int) -> list[int]:
    """Returns up to `count` evenly spaced indices below `total`.

    Splits are often sorted by class, so their first few examples would all be alike.
    """
    return np.linspace(0, total - 1, min(count, total)).astype(int).tolist()


def film_strip(clip: np.ndarray, height: int = 80) -> np.ndarray:
    """Returns a few evenly spaced frames of a clip, side by side."""
    frames = [
        resized_to_height(clip[index], height)
        for index in evenly_spaced(len(clip), _FILM_STRIP_FRAMES)
    ]
    return np.hstack(frames)


def plot_points(image: np.ndarray, pixels: np.ndarray, colours: np.ndarray) -> None:
    """Colours in place those of the pixels [n, 2], given as (x, y), that fall within the image."""
    height, width = image.shape[:2]
    is_within = ((pixels >= 0) & (pixels < (width, height))).all(axis=1)
    columns, rows = pixels[is_within].astype(int).T
    image[rows, columns] = colours[is_within]


def _one_line(text: str) -> str:
    """Shortens a text, and replaces its line breaks and what UTF-8 cannot encode."""
    encodable = text[:_MAX_CHARACTERS].encode(errors="replace").decode()
    return " ".join(encodable.split())


@functools.cache
def _font() -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    for name in _SYSTEM_FONTS:
        try:
            return ImageFont.truetype(name, _SYSTEM_FONT_SIZE)
        except OSError:
            continue
    return ImageFont.load_default(_PILLOW_FONT_SIZE)
