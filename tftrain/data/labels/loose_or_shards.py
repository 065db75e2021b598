"""Decides whether a split is read from loose files or from shards, where a folder may have both."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tftrain.console import log
from tftrain.data.labels import unused
from tftrain.data.labels.listing import Listing
from tftrain.data.labels.readings import AUTO, ReadOnce, quietly
from tftrain.data.shards import finding
from tftrain.data.shards.layout import SHARDS, ShardedSplits
from tftrain.errors import InputError

if TYPE_CHECKING:
    from tftrain.data.labels.layout import Layout


class LooseOrShards:
    """Loose files go before shards, since a train.tar may be the archive that they came in.

    Args:
        layout: Reads the shards.
        sharded: Says which shards each split has.
        read_loose: Lists a split's loose files, or returns None if it has none.
    """

    def __init__(
        self, layout: "Layout", sharded: ShardedSplits, read_loose: Callable[[str], Listing | None]
    ) -> None:
        self._layout = layout
        self._root = layout.root
        self._data = layout.data
        self._sharded = sharded
        self._loose = ReadOnce(read_loose)

    def read(self, split: str) -> Listing | None:
        """Returns the split as the data set has it, or None."""
        layout = self._layout
        if layout.chosen_layout == SHARDS:
            self._sharded.require_any()
            return layout.read_shards(split)
        if not layout.media or layout.chosen_layout != AUTO:
            return self._loose(split)
        if finding.format_of(self._data[split]):
            return layout.read_shards(split)
        try:
            listing = self._loose(split)
        except InputError as refusal:
            if not self._may_be_sharded(split):
                raise
            return self._read_shards_despite(refusal, split)
        if listing is None:
            return layout.read_shards(split) if self._may_be_sharded(split) else None
        if split == "train" and listing.source == self._root and self.shards_near_root:
            example = unused.names_from(self._root, self.shards_near_root[:1])
            log.warning(
                f"The folders in {self._root} are taken as the classes. To read its shards "
                f"instead, such as {example}, set data.layout=shards."
            )
        return listing

    @functools.cached_property
    def shards_near_root(self) -> list[Path]:
        """Those in the root and in Hugging Face's data/. Folders of loose files may be huge."""
        if not self._layout.media:
            return []
        inner = quietly(lambda: finding.named_shards(self._root, "data"))
        return finding.shards_in(self._root) + (inner or [])

    def _may_be_sharded(self, split: str) -> bool:
        if self._data[split]:
            return bool(finding.named_shards(self._root, self._data[split]))
        if split == "train":  # Data that is only to be scored has no training split at all.
            return bool(self._sharded.paths("train") or self._sharded.paths("eval"))
        if not finding.format_of(self._data.train):
            loose_training = quietly(lambda: self._loose("train"))
            if loose_training:
                return False
        return bool(self._sharded.paths(split))

    def _read_shards_despite(self, refusal: InputError, split: str) -> Listing | None:
        """If there are loose examples too, their refusal may be the one that the user needs."""
        if not unused.holds_examples(self._root, self._layout.suffixes):
            return self._layout.read_shards(split)
        if not self._sharded.paths(split):
            raise refusal
        try:
            return self._layout.read_shards(split)
        except InputError as error:
            raise InputError(f"{refusal}\nNor can its shards be read: {error}") from None
