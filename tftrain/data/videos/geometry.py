"""From a frame as it is stored to the picture that a player shows."""

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer, Type

from tftrain.data.packed import MediaFile
from tftrain.errors import UnreadableError

# Scaling to an even size leaves ratios such as 224:225, which no eye or model tells from square.
_SQUARE_TOLERANCE = 0.01
_MAX_PIXEL_ASPECT = 8


def is_square(pixel_aspect: float) -> bool:
    """Whether pixels of this width over height count as square."""
    return abs(pixel_aspect - 1) <= _SQUARE_TOLERANCE


def stretch_for(path: MediaFile, pixel_aspect: float) -> float:
    """Returns the factor on a stored frame's width that makes its pixels square."""
    if not 1 / _MAX_PIXEL_ASPECT <= pixel_aspect <= _MAX_PIXEL_ASPECT:
        raise UnreadableError(
            f"{path}: its pixel aspect ratio is {pixel_aspect:.4g}, and the limit is "
            f"{_MAX_PIXEL_ASPECT} to 1 either way. Correct it, or give data.resize two sides"
        )
    return 1 if is_square(pixel_aspect) else pixel_aspect


def upright(pixels: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Rotates and mirrors a frame's pixels as its display matrix says, to the nearest quarter.

    The matrix takes the stored point (x, y) to (a x + c y, b x + d y).
    """
    # `frame.side_data` would make a reference cycle, and so keep the frame until a collection.
    matrix = SideDataContainer(frame).get(Type.DISPLAYMATRIX)  # type: ignore[call-arg]
    if matrix is None:
        return pixels
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    horizontal, vertical = a, d
    if abs(b) > abs(a):
        pixels = pixels.swapaxes(0, 1)
        horizontal, vertical = c, b
    if horizontal < 0:
        pixels = pixels[:, ::-1]
    if vertical < 0:
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
