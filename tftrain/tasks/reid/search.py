"""Finds each query's nearest images in a gallery. Neither needs labels."""

import collections
import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain import canvas
from tftrain.console import log
from tftrain.data.images.listing import unlabelled_images
from tftrain.data.images.splits import EvaluationImages
from tftrain.data.labels.listing import Listing
from tftrain.errors import InputError
from tftrain.inquiry import Inquiry, Row
from tftrain.metrics.retrieval import ranking_distances
from tftrain.task import Arrays, Example, Split
from tftrain.tasks.reid.layouts import is_junk

_DRAWN_QUERIES = 20
_DRAWN_MATCHES = 10
_PICTURE_HEIGHT = 128
_MIN_TILE_WIDTH = 96


class _QueriesThenGallery(Split):
    """Two folders of images as one split."""

    def __init__(self, queries: Listing, gallery: Listing, data: ConfigDict) -> None:
        self.query_count = len(queries.items)
        self._parts = [
            EvaluationImages(listing, np.zeros(len(listing.items), int), data)
            for listing in (queries, gallery)
        ]
        self._mostly_waits = any(part._mostly_waits for part in self._parts)

    @override
    def __len__(self) -> int:
        return sum(map(len, self._parts))

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        part, own_index = self.locate(index)
        return part.load(own_index, rng)

    @override
    def name(self, index: int) -> str:
        part, own_index = self.locate(index)
        return part.name(own_index)

    def locate(self, index: int) -> tuple[EvaluationImages, int]:
        """Returns the queries or the gallery, and an image's index there."""
        queries, gallery = self._parts
        return (queries, index) if index < self.query_count else (gallery, index - self.query_count)


class Search(Inquiry):
    """The nearest matches of each query. A query's own file, or its copy by name, is no match.

    Args:
        queries: An image, or a folder of them.
        gallery: Likewise.
        top: How many matches each query gets.
        config: The run's config.
    """

    columns = ("query", "rank", "match", "distance")
    unit = "matches"
    split: _QueriesThenGallery

    def __init__(self, queries: Path, gallery: Path, top: int, config: ConfigDict) -> None:
        try:
            gallery_listing = _without_junk(unlabelled_images(gallery, config.data))
        except InputError as error:
            raise InputError(
                f"--gallery has no images: {error} Name the folder of the images to search among."
            ) from None
        query_listing = unlabelled_images(queries, config.data)
        self.split = _QueriesThenGallery(query_listing, gallery_listing, config.data)
        self._gallery = gallery
        self._top = top
        self._is_cosine = config.eval.distance == "cosine"

    @override
    def rows(self, predictions: Arrays) -> Iterator[Row]:
        name = self.split.name
        for query, matches in self._matches(predictions, self._query_rows(predictions)):
            for rank, (match, distance) in enumerate(matches, 1):
                yield name(query), rank, name(match), round(distance, 6)

    @override
    def draw(self, predictions: Arrays) -> np.ndarray:
        rows = self._query_rows(predictions)
        drawn = rows[canvas.evenly_spaced(len(rows), _DRAWN_QUERIES)]
        columns = 1 + min(self._top, _DRAWN_MATCHES)
        tiles = []
        for query, matches in self._matches(predictions, drawn):
            line = [self._tile(query, "query")]
            for rank, (match, distance) in enumerate(matches[:_DRAWN_MATCHES], 1):
                line.append(self._tile(match, f"{rank}: {distance:.3g}"))
            tiles += line + [canvas.blank(1, 1)] * (columns - len(line))
        return canvas.grid(tiles, columns)

    def _query_rows(self, predictions: Arrays) -> np.ndarray:
        is_query = predictions["index"] < self.split.query_count
        if is_query.all():
            raise InputError(f"No image in {self._gallery} can be read. Check them, and --gallery.")
        if not is_query.any():
            raise InputError("No query can be read. Check the files, and --input.")
        return np.flatnonzero(is_query)

    def _matches(
        self, predictions: Arrays, query_rows: np.ndarray
    ) -> Iterator[tuple[int, list[tuple[int, float]]]]:
        """Yields each query's index, with the indices and distances of its matches in order."""
        embeddings = predictions["embedding"]
        indices = predictions["index"].tolist()
        in_gallery = predictions["index"] >= self.split.query_count
        gallery_rows = np.flatnonzero(in_gallery)
        namesakes = collections.defaultdict(list)
        for row in gallery_rows:
            namesakes[self._file_name(indices[row])].append(row)

        all_distances = ranking_distances(embeddings, query_rows, in_gallery)
        for query_row, distances in zip(query_rows, all_distances, strict=True):
            query = indices[query_row]
            # Only an image with the query's embedding can be its copy, which spares reading others.
            own = {
                row
                for row in namesakes[self._file_name(query)]
                if np.allclose(embeddings[row], embeddings[query_row], rtol=1e-2, atol=1e-3)
                and self._are_copies(query, indices[row])
            }
            count = min(self._top + len(own), len(distances))
            nearest = gallery_rows[np.sort(np.argpartition(distances, count - 1)[:count])]
            # The products that chose them lose the digits of small distances.
            squares = np.square(embeddings[nearest] - embeddings[query_row], dtype=float).sum(1)
            exact = squares / 2 if self._is_cosine else np.sqrt(squares)
            matches = [
                (indices[nearest[place]], float(exact[place]))
                for place in np.argsort(exact, kind="stable")
                if nearest[place] not in own
            ]
            yield query, matches[: self._top]

    def _file_name(self, index: int) -> str:
        return self.split.name(index).rpartition("/")[2]

    def _are_copies(self, first: int, second: int) -> bool:
        one, other = (
            part.listing.file(own) for part, own in map(self.split.locate, (first, second))
        )
        with contextlib.suppress(OSError):
            return one.read_bytes() == other.read_bytes()
        return False

    def _tile(self, index: int, title: str) -> np.ndarray:
        part, own_index = self.split.locate(index)
        image = canvas.resized_to_height(part.resized(own_index), _PICTURE_HEIGHT)
        return canvas.named(image, self.split.name(index), _MIN_TILE_WIDTH, (title, canvas.BLACK))


def _without_junk(gallery: Listing) -> Listing:
    kept = [index for index, item in enumerate(gallery.items) if not is_junk(item.path)]
    if not kept or len(kept) == len(gallery.items):
        return gallery
    junk = len(gallery.items) - len(kept)
    log.info(f"{junk:,} images of the gallery are named as junk, -1_c..., and are left out.")
    return gallery.only(kept)
