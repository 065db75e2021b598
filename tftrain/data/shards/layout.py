"""Finds the shards of a data set's splits, and which features hold the media and the labels."""

import dataclasses
import functools
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.labels.listing import Listing
from tftrain.data.labels.split_names import TEST_NAMES, splits_in, words_in
from tftrain.data.labels.unused import holds_examples, names_from
from tftrain.data.shards import finding
from tftrain.data.shards.index import DAMAGED, MISSING, NO_LABEL
from tftrain.data.shards.listing import Column, Records, ShardListing, class_names, read_column
from tftrain.data.shards.shard import Shard
from tftrain.data.shards.shard_set import ShardSet
from tftrain.data.shards.tar import TarShard
from tftrain.errors import InputError, abbreviate

SHARDS = "shards"  # As `data.layout`.

_CAMERA = "camera"
_UNLABELLED = "-1"  # As Hugging Face marks the rows of a test split.
_MAX_NAMED_FEATURES = 20


class Media(NamedTuple):
    """What a task reads from a record."""

    feature: str  # Its usual name, such as "image".
    suffixes: Collection[str]  # Those of its files, which name it in a tar file.
    are_of_identities: bool = False  # If so, they may have cameras, and -1 is a label too.


class ShardedSplits:
    """Says which shards make up each split of a data set.

    Args:
        root: The data set's folder.
        data: The config's data section.
        split_names: What each split may be called.
    """

    def __init__(self, root: Path, data: ConfigDict, split_names: finding.SplitNames) -> None:
        self.root = root
        self.data = data
        self._split_names = split_names

    def paths(self, split: str) -> list[Path]:
        """Returns a split's shards, in order, or nothing if it has none."""
        if self.data[split]:
            return self._named(split)
        others = [other for other in self._split_names if self.data[other]]
        named = {
            path for other in others for path in finding.named_shards(self.root, self.data[other])
        }
        found = self._found.get(split, [])
        if split == "train" and "train" not in self._found and "eval" not in self._found:
            found = self._found.get("", [])
        return [path for path in found if path not in named]

    def require_any(self) -> None:
        """Refuses a data set in which no split has shards."""
        if not any(map(self.paths, self._split_names)):
            raise InputError(
                f"{self.root} has no shards. Name them train* and val*, {finding.SUFFIXES}, or set "
                "data.train and data.eval."
            )

    def unused(self) -> list[Path]:
        """Returns the shards that were found, and that no split takes."""
        used = {path for split in self._split_names for path in self._paths_if_any(split)}
        return [path for paths in self._found.values() for path in paths if path not in used]

    def open(self, split: str, **options: object) -> ShardSet:
        """Indexes the shards of a split that has some. `options` are those of `ShardSet`."""
        paths = self.paths(split)
        finding.require_one_format(paths)
        if not self._is_pattern(split):
            finding.require_one_set(paths)
        self._check_gaps(split, paths)
        trained_on = set(self._paths_if_any("train") if split == "eval" else ())
        shared = [path for path in paths if path in trained_on]
        if shared:
            log.warning(
                f"{len(shared):,} evaluated shards are also trained on, so the score will be too "
                f"high: {abbreviate(shared)}."
            )
        block = self.data.shuffle_block if split == "train" else None
        return ShardSet(paths, self.root, shuffle_block=block, **options)  # type: ignore[arg-type]

    def _named(self, split: str) -> list[Path]:
        paths = finding.named_shards(self.root, self.data[split])
        if not paths:
            raise InputError(
                f"data.{split} is {self.data[split]}, which names no shard in {self.root}. Name a "
                f"file {finding.SUFFIXES}, a folder of such, or a pattern such as part-*.tar."
            )
        return paths

    def _paths_if_any(self, split: str) -> list[Path]:
        """Unlike `paths`, it allows for a key that names loose files."""
        name = self.data[split]
        return finding.named_shards(self.root, name) if name else self.paths(split)

    def _is_pattern(self, split: str) -> bool:
        """Whether the user has chosen the split's shards among others."""
        return bool(self.data[split]) and not (self.root / self.data[split]).exists()

    def _check_gaps(self, split: str, paths: list[Path]) -> None:
        name = self.data[split]
        if name and (self.root / name).is_file():
            return
        if not self._is_pattern(split) and (left_out := finding.left_out_beside(paths)):
            log.warning(
                f"These seem to belong to the {split} shards in {paths[0].parent}, and are missing "
                f"or not read: {abbreviate(left_out)}."
            )
        missing = finding.missing_shards(paths)
        if not missing:
            return
        if not self._is_pattern(split):
            raise InputError(
                f"{paths[0].parent} lacks {len(missing):,} of its {split} shards: "
                f"{abbreviate(missing)}. Copy them there, or choose some with a pattern in "
                f"data.{split}."
            )
        log.warning(f"data.{split} leaves out {len(missing):,} shards: {abbreviate(missing)}.")

    @functools.cached_property
    def _found(self) -> dict[str, list[Path]]:
        try:
            return finding.shards_by_split(self.root, self._split_names)
        except InputError:
            if not self.data.train:
                raise
        named = finding.named_shards(self.root, self.data.train)  # That settles the folder.
        if not named:
            return {}
        folder = named[0].parent
        folder = folder.parent if splits_in(folder.name) and folder != self.root else folder
        return finding.shards_by_split(folder, self._split_names)


def labelled_records(splits: ShardedSplits, split: str, media: Media) -> Listing | None:
    """Lists a split's records, or returns None if it has no shards, or is a test with no labels."""
    are_identities = media.are_of_identities
    paths = splits.paths(split)
    if not paths:
        return None
    data = splits.data
    label = data.get("label_column") or (finding.format_of(paths[0].name) or Shard).label_feature
    may_be_unlabelled = split == "eval" and not data[split] and not are_identities
    is_test = may_be_unlabelled and _is_test(splits.root, paths[0])
    features = _MediaFeatures(media, data.get("path_column", ""))

    def check(shard: Shard) -> None:
        features.of(shard)
        if not is_test:
            _require_feature(shard, label, "data.label_column", "labels")

    shards = splits.open(split, feature=label, check=check)
    if not len(shards):
        raise InputError(f"There is no record in {shards.describe()}. Write the shards again.")
    labels = read_column(shards, label)
    if _UNLABELLED in labels.texts and not are_identities:
        labels = _without_unlabelled(shards, label, labels)
    if is_test and (labels.codes < 0).all():
        log.info(f"{paths[0]} has no labels, so it is skipped. `tftrain predict` can label it.")
        return None
    chosen = _labelled(shards, label, labels)
    labels.codes[labels.codes < 0] = labels.codes[labels.codes >= 0][0]  # They never load.
    has_cameras = any(_CAMERA in shard.index.summary.labels for shard in shards.shards)
    cameras = _read_cameras(shards) if are_identities and has_cameras else None
    names = features.of_all(shards)
    notes = [f"{media.feature}s in {abbreviate(names)}", f"labels in {label}"]
    if split == "train" and (unused := splits.unused()):
        notes.append(f"not used: {names_from(splits.root, unused)}")
    classes = [name for shard in shards.shards for name in class_names(shard, label)]
    return ShardListing(
        source=_pattern_for(paths),
        folder=splits.root,
        items=Records(shards, names, labels, cameras, chosen),
        named_classes=[] if are_identities else list(dict.fromkeys(classes)),
        layout=SHARDS,
        notes=tuple(notes),
    )


def unlabelled_records(path: Path, data: ConfigDict, media: Media) -> Listing | None:
    """Lists the records of a shard or of a folder of shards, all as the first class.

    It returns None if there is no shard, or if the folder has loose examples too.
    """
    paths = finding.shards_in(path)
    if not paths or (path.is_dir() and holds_examples(path, media.suffixes)):
        return None
    finding.require_one_format(paths)
    folder = path if path.is_dir() else path.parent
    # The run's key may name a column of its label file, and nothing in these shards.
    features = _MediaFeatures(media, data.get("path_column", ""), is_key_optional=True)
    shards = ShardSet(paths, folder, check=features.check)
    labels = Column(["0"], np.zeros(len(shards), np.int32))
    records = Records(shards, features.of_all(shards), labels, None, range(len(shards)))
    return ShardListing(path, folder, records, layout=SHARDS)


@dataclasses.dataclass(frozen=True)
class _MediaFeatures:
    """Finds the features that hold the images or videos."""

    media: Media
    stated: str  # By `data.path_column`.
    is_key_optional: bool = False

    def check(self, shard: Shard) -> None:
        self.of(shard)

    def of(self, shard: Shard) -> list[str]:
        """Only a tar file may have several, such as jpg in some records and png in the rest."""
        summary = shard.index.summary
        if self.stated and (self.stated in summary.features or not self.is_key_optional):
            names = [self.stated]
        elif isinstance(shard, TarShard):
            names = [name for name in summary.features if name in self.media.suffixes]
        else:
            names = [self.media.feature]
        if sum(summary.features.get(name, 0) for name in names) > summary.count:
            raise InputError(
                f"Records of {shard.path} have several {self.media.feature}s: "
                f"{abbreviate(names)}. Set data.path_column to the one that is to be read."
            )
        name = names[0] if names else self.media.feature
        _require_feature(shard, name, "data.path_column", f"{self.media.feature}s")
        return names

    def of_all(self, shards: ShardSet) -> list[str]:
        filled = (shard for shard in shards.shards if shard.index.summary.features)
        return list(dict.fromkeys(name for shard in filled for name in self.of(shard)))


def _require_feature(shard: Shard, name: str, key: str, what: str) -> None:
    summary = shard.index.summary
    if name in summary.features:
        return
    if len(summary.damaged) == summary.count:
        raise InputError(
            f"No record of {shard.path} is an intact tf.train.Example. Copy it again, or write "
            "each record as one."
        )
    found = abbreviate(sorted(summary.features), _MAX_NAMED_FEATURES) or "none"
    advice = f"Set {key} to the one that holds the {what}."
    if isinstance(shard, TarShard):
        advice += " If it is an archive of loose files, unpack it."
    raise InputError(f"{shard.path} has no feature {name!r}. It has: {found}. {advice}")


def _is_test(root: Path, path: Path) -> bool:
    name = path.name if splits_in(path.name) or path.parent == root else path.parent.name
    return not set(TEST_NAMES).isdisjoint(words_in(name))


def _pattern_for(paths: Sequence[Path]) -> Path:
    """Returns one path that stands for all in messages, such as data/train-0000*."""
    shared = os.path.commonprefix([path.name for path in paths])  # noqa: RUF071, of names.
    return paths[0] if len(paths) == 1 else paths[0].with_name(f"{shared}*")


def _without_unlabelled(shards: ShardSet, feature: str, labels: Column) -> Column:
    """-1 means no label where a shard names its classes, or where no record has another."""
    is_named = any(class_names(shard, feature) for shard in shards.shards)
    if is_named or labels.texts == [_UNLABELLED]:
        labels.codes[labels.codes == labels.texts.index(_UNLABELLED)] = MISSING
    return labels


def _labelled(shards: ShardSet, feature: str, labels: Column) -> range | np.ndarray:
    """Returns the numbers of the records that have a label or are damaged, and refuses others."""
    problems = {MISSING: f"no {feature}", NO_LABEL: f"a {feature} that is not one number or name"}
    for code, problem in problems.items():
        numbers: Sequence[int] = np.flatnonzero(labels.codes == code).tolist()
        if numbers:
            shard, row = shards.locate(numbers[0])
            error = InputError(
                f"{len(numbers):,} of {len(shards):,} records have {problem}, such as "
                f"{shard.path}#{row}. Give each one class, or check data.label_column."
            )
            if not (labels.codes >= 0).any():
                raise error
            raise_or_collect(error)
    is_kept = (labels.codes >= 0) | (labels.codes == DAMAGED)
    return range(len(shards)) if is_kept.all() else np.flatnonzero(is_kept)


def _read_cameras(shards: ShardSet) -> Column:
    """A damaged record gets any camera, since one that has none would turn all cameras off."""
    cameras = read_column(shards, _CAMERA)
    if cameras.texts:
        cameras.codes[cameras.codes == DAMAGED] = 0
    return cameras
