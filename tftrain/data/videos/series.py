"""Tells whether the images in a folder are the frames of one clip."""

import re
from collections.abc import Sequence

from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.labels.listing import Listing
from tftrain.data.videos.frame_folders import DATABASE, image_names
from tftrain.errors import InputError, abbreviate

# Listing every folder of a large data set again would take minutes.
_MAX_EXAMINED_CLIPS = 2000
# A number that counts frames is a name's last, or follows no letter as the 2 of cam2 does.
_COUNTER = re.compile(r"(?<![A-Za-z\d])\d+|\d+(?=\D*$)")


def require_one_series(listing: Listing) -> None:
    """Refuses folders in which such as img_001.jpg and flow_001.jpg would play as one clip."""
    step = len(listing.items) // _MAX_EXAMINED_CLIPS + 1
    mixed = {}
    strays = []
    for item in listing.items[::step]:
        folder = listing.folder / item.path
        if not folder.is_dir() or (folder / DATABASE).exists():
            continue
        names = image_names(folder)
        if pair := _same_frame(names):
            mixed[item.path] = pair
        unnumbered = [name for name in names if not _counters(name)]
        if 2 * len(unnumbered) < len(names):
            strays += [f"{item.path}/{name}" for name in unnumbered]
    if mixed:
        first, second = next(iter(mixed.values()))
        raise_or_collect(
            InputError(
                f"Clips in {listing.folder} hold several series of images, such as {first} and "
                f"{second}, which would play as one: {abbreviate(mixed, limit=3)}. Keep one "
                "series in each clip's folder."
            )
        )
    if strays:
        log.warning(
            f"Images with no number lie among numbered frames in {listing.folder}, and play as "
            f"frames too: {abbreviate(strays, limit=3)}. Move them away."
        )


def _same_frame(names: Sequence[str]) -> tuple[str, str] | None:
    """Returns two images that have the same number, if there are any."""
    seen: dict[tuple[str, ...], str] = {}
    for name in names:
        counters = _counters(name)
        if counters and seen.setdefault(counters, name) != name:
            return seen[counters], name
    return None


def _counters(name: str) -> tuple[str, ...]:
    stem = name.rpartition(".")[0]
    return tuple(number.lstrip("0") for number in _COUNTER.findall(stem))
