"""Finds the clips below a folder: video files, and folders of frames."""

from collections.abc import Sequence
from pathlib import Path

from PIL import GifImagePlugin

from tftrain.data.labels import folders
from tftrain.data.labels.listing import Item, Listing, normal_name
from tftrain.data.shards.layout import Media
from tftrain.data.videos.frame_folders import holds_frames
from tftrain.data.videos.series import require_one_series

_COMMON_SUFFIXES = frozenset(
    ("3gp", "avi", "flv", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "ogv", "ts", "webm", "wmv")
)
# People convert these, or make previews in them. Beside a common file of its name, one is a copy.
_RARE_SUFFIXES = frozenset((
    "264", "3g2", "asf", "divx", "dv", "f4v", "gif", "h264", "h265", "hevc", "ivf", "m2t", "m2ts",
    "m2v", "mjpeg", "mjpg", "mod", "mts", "mxf", "qt", "rm", "rmvb", "tod", "vob", "y4m",
))  # fmt: skip
VIDEO_SUFFIXES = _COMMON_SUFFIXES | _RARE_SUFFIXES
VIDEOS = Media("video", VIDEO_SUFFIXES)


def clip_name(path: str) -> str:
    """Returns what a clip is matched by: its path without a video suffix, which downloaders change.

    Letter case stays, since YouTube's ids differ by it.
    """
    if _is_video(path):
        path = path.rpartition(".")[0]
    return normal_name(path)


def clips_below(folder: Path, depth: int = 2) -> list[str]:
    """Returns the relative paths of video files, and of folders of frames at least `depth` down."""
    return clip_contents(folder, depth).examples


def clip_contents(folder: Path, depth: int = 2) -> folders.Contents:
    """Returns the clips that `clips_below` does, and the files that are part of none."""
    videos = []
    frame_folders = []
    skipped = []
    for prefix, names in folders.walk(folder):
        may_be_clip = prefix.count("/") >= depth and holds_frames(names)
        videos_here = _videos_among(folder / prefix, names, may_be_clip=may_be_clip)
        videos += [prefix + name for name in videos_here]
        if may_be_clip and not videos_here:
            frame_folders.append(prefix.removesuffix("/"))
        else:
            others = set(names).difference(videos_here)
            skipped += [prefix + name for name in others if not folders.is_clutter(name)]
    # Frames that were extracted beside their video are the same clip.
    stems = {path.rpartition(".")[0] for path in videos}
    without_video = [path for path in frame_folders if path not in stems]
    return folders.Contents(sorted(videos + without_video, key=normal_name), sorted(skipped))


def unlabelled_clips(path: Path) -> Listing:
    """Lists one clip, or those below a folder, all as the first class."""
    if not path.is_dir():
        return folders.unlabelled(path, VIDEO_SUFFIXES)
    clips, skipped = clip_contents(path, depth=0)
    if clips == [""]:  # It is itself a folder of frames.
        listing = Listing(path, path.parent, [Item(path.name, "0")])
    else:
        found = folders.Contents([clip for clip in clips if clip], skipped)
        listing = folders.unlabelled(path, VIDEO_SUFFIXES, found)
    require_one_series(listing)
    return listing


def _videos_among(folder: Path, names: Sequence[str], *, may_be_clip: bool) -> list[str]:
    """Returns the video files of one folder. A GIF is one only if it is animated."""
    common = [name for name in names if folders.suffix_of(name) in _COMMON_SUFFIXES]
    stems = {clip_name(name) for name in common}
    rare = [name for name in names if folders.suffix_of(name) in _RARE_SUFFIXES]
    rare = [name for name in rare if clip_name(name) not in stems]
    gifs = sorted(name for name in rare if folders.suffix_of(name) == "gif")
    videos = common + [name for name in rare if folders.suffix_of(name) != "gif"]
    if may_be_clip and not videos:
        # Among other images, an animated GIF is their preview.
        has_other_frames = holds_frames(set(names).difference(gifs))
        if has_other_frames or not _is_animated(folder / gifs[0], if_damaged=False):
            return []
    return videos + [name for name in gifs if _is_animated(folder / name, if_damaged=True)]


def _is_animated(path: Path, *, if_damaged: bool) -> bool:
    try:
        with GifImagePlugin.GifImageFile(path) as image:
            return image.is_animated
    except Exception:  # Pillow raises all kinds. Loading the file will report the damage.
        return if_damaged


def _is_video(name: str) -> bool:
    return folders.suffix_of(name) in VIDEO_SUFFIXES
