"""Finds the videos that annotations name."""

import functools
from collections.abc import Iterable
from pathlib import Path

from tftrain.console import log
from tftrain.data.labels import folders
from tftrain.data.labels.listing import normal_name
from tftrain.data.labels.path_tails import TailIndex, ambiguous_name, shared_file, with_slashes
from tftrain.data.videos.listing import VIDEO_SUFFIXES, clips_below
from tftrain.errors import InputError


class VideoFinder:
    """Finds videos and folders of frames below a root, by the ends of their paths.

    The root may also be one video.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._folder = root.parent if root.is_file() else root
        self._listed_as: dict[str, str] = {}
        self._has_warned = False

    def present(self, names: Iterable[str]) -> set[str]:
        """Returns those of the names that fit a video, which no other name fits better."""
        matches = {name: self._matches(with_slashes(name)) for name in set(names)}
        agreeing = {
            name
            for name, paths in matches.items()
            if any(self._index.agrees(with_slashes(name), path) for path in paths)
        }
        claimed = {path for name in agreeing for path in matches[name]}
        return agreeing | {name for name, paths in matches.items() if set(paths) - claimed}

    def require(self, name: str, location: str) -> Path:
        """Returns the one video of this path or name, which may lack its suffix.

        `location` is the row that names it, for messages.
        """
        listed = with_slashes(name)
        paths = self._matches(listed)
        if not paths:
            raise InputError(
                f"{location}: the video {name!r} is nowhere below {self.root}. Put it there, or "
                "remove its rows."
            )
        if len(paths) > 1:
            raise ambiguous_name(location, name, paths)
        (path,) = paths
        if "/" in listed:
            self._check_folders(listed, path, location)
        return self._folder / path

    def _check_folders(self, listed: str, path: str, location: str) -> None:
        """A video may have been moved, but it cannot have come from two folders."""
        other = self._listed_as.setdefault(path, listed)
        both_agree = self._index.agrees(listed, path) and self._index.agrees(other, path)
        shorter, longer = sorted((f"/{_folder_of(listed)}", f"/{_folder_of(other)}"), key=len)
        if not both_agree and not longer.endswith(shorter):
            raise shared_file(location, listed, other, self._folder / path)
        has_moved = not self._index.agrees(listed, path)
        if has_moved and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"{location}: no video lies in the folders of {listed!r}, so it is taken to be "
                f"{self._folder / path}. The same goes for other such rows."
            )

    def _matches(self, listed: str) -> list[str]:
        """The videos that fit a listed path equally well."""
        paths = self._index.matches(listed)
        suffix = folders.suffix_of(listed)
        preferences = (
            lambda path: _lookup_name(path) == _lookup_name(listed),
            lambda path: suffix in VIDEO_SUFFIXES and folders.suffix_of(path) == suffix,
            # A copy that is cut to AVA's 15 minutes is quicker to index than a whole one.
            lambda path: "15min" in path,
        )
        for is_preferred in preferences:
            paths = list(filter(is_preferred, paths)) or paths
        # Links to one video are no choice, and nor are a video and the frames taken from it.
        paths = list({(self._folder / path).resolve(): path for path in reversed(paths)}.values())
        are_files = sorted(folders.suffix_of(path) in VIDEO_SUFFIXES for path in paths)
        paths.sort(key=normal_name)
        return paths[:1] if are_files == [False, True] else paths

    @functools.cached_property
    def _index(self) -> TailIndex:
        paths = [self.root.name] if self.root.is_file() else clips_below(self.root, depth=1)
        return TailIndex(self._folder, paths, _lookup_name)


def _folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def _lookup_name(name: str) -> str:
    """Drops a video's suffix. Letter case stays, since YouTube's ids differ by it."""
    if folders.suffix_of(name) in VIDEO_SUFFIXES:
        name = name.rpartition(".")[0]
    return normal_name(name)
