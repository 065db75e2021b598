"""Decodes an image of any common kind to upright 8-bit RGB."""

import io
import struct
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from tftrain.data.images import jpeg
from tftrain.data.images.value_range import Misfit
from tftrain.data.packed import MediaFile
from tftrain.data.timing import reads_files
from tftrain.errors import UnreadableError

OnMisfit = Callable[[Misfit], None]

# Pillow goes by content, and tries these in order. TGA has no signature, so it comes last.
# Its other plugins are for icons, textures and documents, and some start outside programs.
_SUFFIXES_BY_FORMAT = {
    "JPEG": ("jfif", "jpe", "jpeg", "jpg", "mpo"),
    "PNG": ("apng", "png"),
    "BMP": ("bmp",),
    "GIF": ("gif",),
    "PPM": ("pbm", "pfm", "pgm", "pnm", "ppm"),
    "TIFF": ("tif", "tiff"),
    "WEBP": ("webp",),
    "AVIF": ("avif",),
    "JPEG2000": ("j2c", "j2k", "jp2", "jpc", "jpf", "jpx"),
    "DDS": ("dds",),
    "DIB": ("dib",),
    "PCX": ("pcx",),
    "PSD": ("psd",),
    "QOI": ("qoi",),
    "SGI": ("sgi",),
    "SUN": ("ras",),
    "TGA": ("tga",),
}
_FORMATS = tuple(_SUFFIXES_BY_FORMAT)
IMAGE_SUFFIXES = frozenset(suffix for group in _SUFFIXES_BY_FORMAT.values() for suffix in group)
MAX_PIXELS = 80_000_000
# What Pillow's decoders raise for a damaged file.
_DECODING_ERRORS = (
    EOFError,
    IndexError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    struct.error,
)
_DARK_SHARE = 1 / 4  # Of the range. It is what 14 bits fill of 16.
_CLIPPING_TOLERANCE = 0.1  # Of the range. Filters overshoot a little at edges.


@reads_files
def read_image(
    source: MediaFile | bytes, name: str = "", on_misfit: OnMisfit = lambda misfit: None
) -> np.ndarray:
    """Decodes a file, or its bytes, to uint8 [height, width, 3]. Messages call bytes `name`.

    The scale follows from the file's type and never from its content, so that brightness means
    the same in all images. `on_misfit` hears if the values do not fit that scale.

    Raises:
        UnreadableError: The image is missing, damaged or too large.
    """
    name = name or str(source)
    too_large = f"{name}: it has more than {MAX_PIXELS:,} pixels, which is the limit"
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            if (pixels := _decode_quickly(file)) is not None:
                return pixels
            with Image.open(file, formats=_FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:  # Known from the header alone.
                    raise UnreadableError(too_large)
                return _to_rgb(image, name, on_misfit)
    except Image.DecompressionBombError:
        raise UnreadableError(too_large) from None
    except FileNotFoundError:
        raise UnreadableError(f"{name}: the file is missing") from None
    except UnidentifiedImageError:
        raise UnreadableError(f"{name}: empty, or not an image") from None
    except _DECODING_ERRORS as error:
        raise UnreadableError(f"{name}: cut off or damaged ({error})") from None


def _decode_quickly(file: BinaryIO) -> np.ndarray | None:
    head = file.read(len(jpeg.SIGNATURE))
    if head != jpeg.SIGNATURE:
        return None
    return jpeg.decode_if_ordinary(head + file.read(), MAX_PIXELS)


def _to_rgb(image: ImageFile.ImageFile, name: str, on_misfit: OnMisfit) -> np.ndarray:
    white = _white_level(image)  # Decoding drops a part of the header.
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion would clip integers and floats to 255, not scale them.
        values = np.nan_to_num(np.asarray(image), posinf=white, neginf=0)
        _check_range(values.min().item(), values.max().item(), white, name, on_misfit)
        grey = (values.clip(0, white) * (255 / white)).round().astype(np.uint8)
        return np.asarray(Image.fromarray(grey).convert("RGB"))
    opaque: Image.Image = image
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        opaque = Image.alpha_composite(background, image.convert("RGBA"))
    pixels = np.asarray(opaque.convert("RGB"))
    if white > 255:  # Of 16-bit colour, Pillow keeps only the upper bytes.
        _check_range(0, min(int(pixels.max()) * 256 + 255, white), white, name, on_misfit)
    return pixels


def _white_level(image: ImageFile.ImageFile) -> int:
    """Returns the stored value that stands for white, by the header."""
    if image.mode == "F":
        return 1
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        bits = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,)))
        return 2 ** min(max(bits, 8), 16) - 1
    if image.mode.startswith("I"):
        return 65535
    # Only the decoder's arguments tell 16-bit colour from 8-bit colour.
    if image.format in ("PNG", "PPM") and image.tile:
        arguments = image.tile[0].args
        if arguments in ("RGB;16B", "RGBA;16B", "LA;16B", ("RGB", 65535)):
            return 65535
    return 255


def _check_range(lowest: float, highest: float, white: int, name: str, on_misfit: OnMisfit) -> None:
    scale = f"and this type of file is read from 0 to {white:,}"
    fix = "Scale the values of all such files by one rule, so that they fill that range."
    tolerance = _CLIPPING_TOLERANCE * white
    if lowest < -tolerance or highest > white + tolerance:
        explanation = f"its values run from {lowest:,.7g} to {highest:,.7g}, {scale}. {fix}"
        on_misfit(Misfit(name, "clipped", explanation))
    elif 0 < highest <= _DARK_SHARE * white:
        explanation = f"no value is above {highest:,.7g}, {scale}. {fix}"
        on_misfit(Misfit(name, "nearly black", explanation))
