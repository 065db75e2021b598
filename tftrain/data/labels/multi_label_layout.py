"""The shared layouts, for a task whose examples may have several labels."""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.console import log
from tftrain.data.labels.column_values import PRESENT
from tftrain.data.labels.hold_out import stratified
from tftrain.data.labels.layout import Layout
from tftrain.data.labels.listing import Listing, ranks_of
from tftrain.data.labels.multi_label import (
    MultiLabelListing,
    read_class_columns,
    read_headerless_tags,
    read_tag_column,
)
from tftrain.data.labels.tables import Table


class MultiLabelLayout(Layout):
    """Adds tables of several labels per example.

    Attributes:
        multi_label: Whether to read a table's labels as lists, even if its header does not say so.
    """

    def __init__(self, root: Path, data: ConfigDict) -> None:
        super().__init__(root, data)
        # The stored config of a user's subclass of a task may lack the key.
        self.multi_label: bool | None = data.get("multi_label")

    @override
    def read_table(self, table: Table) -> Listing:
        if "label" in table.columns:
            if self.multi_label:
                return read_tag_column(table, table.columns["label"], self.root, self.suffixes)
        elif "labels" in table.columns:
            return read_tag_column(table, table.columns["labels"], self.root, self.suffixes)
        elif len(table.header) > 2:
            return read_class_columns(table, self.root, self.suffixes, multi_label=self.multi_label)
        elif not table.header and self.multi_label:
            return read_headerless_tags(table, self.root, self.suffixes)
        return super().read_table(table)

    @override
    def examine(self, listing: Listing) -> None:
        if isinstance(listing, MultiLabelListing) and not (listing.multi_hot == PRESENT).any():
            log.warning(
                f"A split in {listing.source} marks no class as present in any example, so it can "
                "be neither learned from nor scored. If it is a test split without its labels, set "
                "data.train and data.eval."
            )

    @override
    def hold_out(self, whole: Listing, share: float) -> dict[str, np.ndarray]:
        return stratified(self.strata(whole), share, self.data.split_seed)

    def strata(self, whole: Listing) -> np.ndarray:
        """Numbers each example's class: of several the rarest, so that both sides get it."""
        if not isinstance(whole, MultiLabelListing):
            return whole.label_ranks()
        is_present = whole.multi_hot == PRESENT
        class_sizes = is_present.sum(axis=0)
        rarest = np.where(is_present, class_sizes, np.inf).argmin(axis=1)
        return ranks_of([str(number) for number in rarest])
