"""Decodes an image of any common kind to upright 8-bit RGB."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from tftrain.data.timing import reads_files
from tftrain.errors import UnreadableError

IMAGE_SUFFIXES = frozenset(
    ("bmp", "gif", "jfif", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp")
)
MAX_PIXELS = 80_000_000
# Pillow goes by content. Its other plugins include some that start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_FROM_16_BITS = 255 / 65535


@reads_files
def read_image(source: Path | bytes, name: str = "") -> np.ndarray:
    """Decodes a file, or its bytes, to uint8 [height, width, 3]. Messages call bytes `name`.

    Raises:
        UnreadableError: The image is missing, damaged or too large.
    """
    name = name or str(source)
    too_large = f"{name}: it has more than {MAX_PIXELS:,} pixels, which is the limit"
    try:
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:  # Known from the header alone.
                raise UnreadableError(too_large)
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except Image.DecompressionBombError:
        raise UnreadableError(too_large) from None
    except FileNotFoundError:
        raise UnreadableError(f"{name}: the file is missing") from None
    except UnidentifiedImageError:
        raise UnreadableError(f"{name}: empty, or not an image") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableError(f"{name}: cut off or damaged ({error})") from None


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion would clip integers and floats to 255, not scale them.
        scale = 255 if image.mode == "F" else _FROM_16_BITS
        grey = np.asarray(image) * scale
        image = Image.fromarray(grey.round().clip(0, 255).astype(np.uint8))
    elif image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))
