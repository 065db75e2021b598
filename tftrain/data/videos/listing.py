"""Finds the clips below a folder: video files, and folders of frames."""

from pathlib import Path

from tftrain.data.labels import folders
from tftrain.data.labels.listing import Item, Listing, normal_name
from tftrain.data.videos.frame_folders import holds_frames

VIDEO_SUFFIXES = frozenset(
    ("3gp", "avi", "flv", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "ogv", "ts", "webm", "wmv")
)


def clip_name(path: str) -> str:
    """Returns what a clip is matched by: its path without a video suffix, which downloaders change.

    Letter case stays, since YouTube's ids differ by it.
    """
    if _is_video(path):
        path = path.rpartition(".")[0]
    return normal_name(path)


def clips_below(folder: Path, depth: int = 2) -> list[str]:
    """Returns the relative paths of video files, and of folders of frames at least `depth` down."""
    videos = []
    frame_folders = []
    for prefix, names in folders.walk(folder):
        videos_here = [prefix + name for name in names if _is_video(name)]
        if videos_here:
            videos += videos_here
        elif prefix.count("/") >= depth and holds_frames(names):
            frame_folders.append(prefix.removesuffix("/"))
    # Frames that were extracted beside their video are the same clip.
    stems = {path.rpartition(".")[0] for path in videos}
    without_video = [path for path in frame_folders if path not in stems]
    return sorted(videos + without_video, key=normal_name)


def unlabelled_clips(path: Path) -> Listing:
    """Lists one clip, or those below a folder, all as the first class."""
    clips = clips_below(path, depth=0) if path.is_dir() else []
    if clips == [""]:  # It is itself a folder of frames.
        return Listing(path, path.parent, [Item(path.name, "0")])
    return folders.unlabelled(path, VIDEO_SUFFIXES, [clip for clip in clips if clip])


def _is_video(name: str) -> bool:
    return folders.suffix_of(name) in VIDEO_SUFFIXES
