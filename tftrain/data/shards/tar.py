"""Tar files as WebDataset has them: a record is the files of one stem, as a.jpg and a.cls."""

import tarfile
from collections.abc import Collection, Iterator, Mapping
from typing import BinaryIO, NamedTuple

from typing_extensions import override

from tftrain.data.labels import folders
from tftrain.data.shards.files import BLOCK_BYTES, ShardFile, damage_error
from tftrain.data.shards.index import MAX_LABEL_BYTES, Survey
from tftrain.data.shards.shard import Record, Shard
from tftrain.errors import InputError, abbreviate

_MAX_FEATURES = 256
_ABSENT = (-1, -1)
_UNREAD = ()  # In place of a file's contents. It is no label.


class _Member(NamedTuple):
    place: tuple[int, int]  # Where its bytes start and stop.
    contents: object


class TarShard(Shard):
    """A feature's name is what follows the first dot of its file's, and its value is bytes.

    The index has the start and the end of each feature of each record, in the order of `details`.
    """

    format_name = "tar"
    label_feature = "cls"
    is_read_in_place = True

    @override
    def _scan(self, file: ShardFile, survey: Survey) -> None:
        with file.stream() as stream:
            records = self._records(stream, survey.wanted)
        features = list(dict.fromkeys(name for record in records for name in record))
        if len(features) > _MAX_FEATURES:
            raise InputError(
                f"{self.path} has more than {_MAX_FEATURES} kinds of file, which is the limit: "
                f"{abbreviate(features)}. A kind is all that follows the first dot of a name, so "
                "leave dots out of the stems. If it is an archive of loose files, unpack it."
            )
        survey.summary.details = features
        survey.summary.place_width = 2 * len(features)
        for record in records:
            for name in features:
                survey.places.extend(record[name].place if name in record else _ABSENT)
            survey.add({name: member.contents for name, member in record.items()})

    @override
    def _read(self, row: int, features: Collection[str] | None) -> Record:
        place = self.index.place(row)
        record = {}
        for name, start, stop in zip(
            self.index.summary.details, place[::2], place[1::2], strict=True
        ):
            if (start, stop) != _ABSENT and (features is None or name in features):
                record[name] = self.file.read(start, stop)
        return record

    def _records(self, stream: BinaryIO, wanted: Collection[str]) -> list[dict[str, _Member]]:
        """Groups the files by their stems. `tar` itself does not put them side by side."""
        records = []
        by_stem: dict[str, dict[str, _Member]] = {}
        places: dict[str, tuple[int, int]] = {}  # Of the files so far, for hard links to them.
        for member in self._members(stream):
            if member.isreg() and not member.issparse():
                places[member.name] = (member.offset_data, member.offset_data + member.size)
            folder, _, name = member.name.rpartition("/")
            stem, _, feature = name.lower().partition(".")
            if not feature or not all(map(folders.is_visible, (name, *_parts_of(folder)))):
                continue
            if folders.is_clutter(name):
                continue
            stem = f"{folder}/{name[: len(stem)]}"
            if stem not in by_stem or feature in by_stem[stem]:
                by_stem[stem] = {}
                records.append(by_stem[stem])
            start, stop = self._place_of(member, places)
            contents: object = _UNREAD
            if feature in wanted and stop - start <= MAX_LABEL_BYTES:
                stream.seek(start)
                contents = stream.read(stop - start)
            by_stem[stem][feature] = _Member((start, stop), contents)
        return records

    def _place_of(
        self, member: tarfile.TarInfo, places: Mapping[str, tuple[int, int]]
    ) -> tuple[int, int]:
        place = places.get(member.linkname if member.islnk() else member.name)
        if place is None or member.issym():
            raise InputError(
                f"{self.path} has {member.name} as a link or a special file, and not as its bytes. "
                "Write it again, as with `tar --dereference` and without --sparse."
            )
        return place

    def _members(self, stream: BinaryIO) -> Iterator[tarfile.TarInfo]:
        """Yields all but folders. The caller may move the stream."""
        try:
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]
                    if not member.isdir():
                        yield member
                end = archive.offset
        except tarfile.TarError as error:
            raise damage_error(self.path, f"it is no whole tar file ({error})") from None
        # tarfile takes a bad or missing header for the archive's end, which is really all zeros.
        stream.seek(end)
        rest = stream.read(BLOCK_BYTES)
        if len(rest) < tarfile.BLOCKSIZE:
            raise damage_error(self.path, "it lacks the zeros that end a tar file")
        if any(rest) and not any(rest[: tarfile.BLOCKSIZE]):
            raise InputError(
                f"{self.path} goes on after its end at byte {end:,}, as when `cat` has joined tar "
                "files. Keep them apart, as several shards."
            )
        if any(rest):
            raise damage_error(self.path, f"the header at byte {end:,} has a wrong checksum")


def _parts_of(folder: str) -> list[str]:
    return [part for part in folder.split("/") if part not in (".", "..")]
