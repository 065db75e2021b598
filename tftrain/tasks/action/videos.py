"""Finds the videos that annotations name."""

import functools
from pathlib import Path

from tftrain.data.labels import folders
from tftrain.data.labels.listing import normal_name
from tftrain.data.videos.listing import VIDEO_SUFFIXES, clips_below
from tftrain.errors import InputError


class VideoFinder:
    """Finds videos and folders of frames below a root, by their paths or by their names alone.

    The root may also be one video.
    """

    def __init__(self, root: Path) -> None:
        self.root = root

    def find(self, name: str) -> Path | None:
        """Returns the video of this path or name, which may lack its suffix, if there is one."""
        path = _lookup_name(name.replace("\\", "/").removeprefix("./"))
        return self._videos.get(path) or self._videos.get(_file_name(path))

    def require(self, name: str, location: str) -> Path:
        """Like `find`, but refuses a missing video. `location` is the row that names it."""
        video = self.find(name)
        if video is None:
            raise InputError(
                f"{location}: the video {name!r} is nowhere below {self.root}. Put it there, or "
                "remove its rows."
            )
        return video

    @functools.cached_property
    def _videos(self) -> dict[str, Path]:
        """Each video, under its path below the root and under its name alone."""
        if self.root.is_file():
            return {_lookup_name(self.root.name): self.root}
        paths = clips_below(self.root, depth=1)
        # Of videos that share a name, the first wins. A copy that is cut to AVA's 15 minutes goes
        # before a whole one, as it is quicker to index.
        paths.sort(key=lambda path: "15min" not in path)
        videos: dict[str, Path] = {}
        for path in paths:
            videos.setdefault(_lookup_name(path), self.root / path)
        for path in paths:
            videos.setdefault(_lookup_name(_file_name(path)), self.root / path)
        return videos


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]


def _lookup_name(name: str) -> str:
    """Drops a video's suffix. Letter case stays, since YouTube's ids differ by it."""
    if folders.suffix_of(name) in VIDEO_SUFFIXES:
        name = name.rpartition(".")[0]
    return normal_name(name)
