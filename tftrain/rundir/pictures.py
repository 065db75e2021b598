"""A picture as a command's output, with the mark by which it may be replaced later."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from tftrain.console import log
from tftrain.errors import InputError
from tftrain.rundir.destination import Destination
from tftrain.rundir.forms import PICTURE_MARK


def picture_file(text: str, flag: str, inputs: Iterable[Path], *, overwrite: bool) -> Destination:
    """Returns the file that a flag names for a picture. The arguments are `Destination`'s."""
    file = Destination(
        text, flag, is_folder=False, overwrite=overwrite, inputs=inputs, has_any_form=True
    )
    if file.path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".pdf"):
        raise InputError(f"{flag} is {file.path}. Give it the suffix .png, .jpg or .pdf.")
    return file


def save_picture(picture: np.ndarray, file: Destination) -> None:
    """Writes uint8 [height, width, 3]."""
    png_mark = PngImagePlugin.PngInfo()
    png_mark.add_text("Comment", PICTURE_MARK)
    with file.writing() as draft:
        # Each format takes its own option, and ignores the other two.
        Image.fromarray(picture).save(
            draft, pnginfo=png_mark, comment=PICTURE_MARK, creator=PICTURE_MARK
        )
    log.info(f"Wrote {file.path}")
