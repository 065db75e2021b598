"""Finds a file by the end of its path, for lists whose folders are not those on disk."""

import collections
from collections.abc import Callable, Iterable
from pathlib import Path

from tftrain.data.labels.listing import normal_name
from tftrain.errors import InputError, abbreviate


class TailIndex:
    """The files below a root, by their names."""

    def __init__(self, root: Path, paths: Iterable[str], name_of: Callable[[str], str]) -> None:
        """`paths` start from the root. `name_of` gives what a file's name is matched by."""
        self._above = root.absolute().parts
        self._name_of = name_of
        self._folders: set[str] = set()
        self._paths_by_name = collections.defaultdict(list)
        for path in paths:
            *folders, name = path.split("/")
            self._folders.update(map(normal_name, folders))
            self._paths_by_name[name_of(name)].append(path)

    def matches(self, listed: str) -> list[str]:
        """Returns the files of the listed name that have most of its folders, from the end."""
        *folders, name = listed.split("/")
        paths = self._paths_by_name.get(self._name_of(name), [])
        shared = {path: self._shared_folders(listed, path) for path in paths}
        most = max(shared.values(), default=0)
        best = [path for path in paths if shared[path] == most]
        if most == len(folders):
            return best
        # If lobby/ is there and lacks the file, hall/0001 is not the lobby/0001 that is meant.
        unmatched = normal_name(folders[-1 - most])
        if unmatched not in self._folders:
            return best
        return [path for path in best if unmatched in path.split("/") or path.count("/") <= most]

    def agrees(self, listed: str, path: str) -> bool:
        """Whether the file lies in all the folders that the listed path names."""
        return self._shared_folders(listed, path) == listed.count("/")

    def _shared_folders(self, listed: str, path: str) -> int:
        listed_folders = listed.split("/")[:-1]
        real_folders = [*self._above, *path.split("/")[:-1]]
        count = 0
        for one, other in zip(reversed(listed_folders), reversed(real_folders), strict=False):
            if normal_name(one) != normal_name(other):
                break
            count += 1
        return count


def with_slashes(path: str) -> str:
    """Returns a listed path with forward slashes, and without a leading ./ of its own."""
    return path.replace("\\", "/").removeprefix("./")


def ambiguous_name(location: str, listed: str, paths: Iterable[str]) -> InputError:
    """Returns the error for a listed name that fits several files."""
    return InputError(
        f"{location}: {listed!r} fits several files: {abbreviate(paths)}. Write enough of its "
        "folders and its suffix to tell which, or make data.root a folder that has only one."
    )


def shared_file(location: str, listed: str, other: str, path: object) -> InputError:
    """Returns the error for two listed paths, in different folders, that fit the same file."""
    return InputError(
        f"{location}: {listed!r} and {other!r} are different files, but only {path} has their "
        "name. Add the missing one, or correct the folders."
    )
