"""Draws queries beside their nearest gallery images."""

from collections.abc import Callable

import numpy as np

from tftrain import canvas

_DRAWN_QUERIES = 8
_DRAWN_RANKS = 10
_HEIGHT = 72
_BORDER = 3  # In pixels, as is the height.


def rank_lists(
    embeddings: np.ndarray,
    identities: np.ndarray,
    cameras: np.ndarray,
    queries: np.ndarray,
    gallery: np.ndarray,
    picture_of: Callable[[int], np.ndarray],
) -> dict[str, np.ndarray]:
    """Returns a sheet with a row for each of some queries, or nothing if there is no query.

    A match has a green border, and a mistake a red one. The arguments are those of
    `retrieval_metrics`, and a function that gives the image of a row.
    """
    query_rows = np.flatnonzero(queries)
    squared_norms = np.einsum("ij,ij->i", embeddings, embeddings)
    tiles = []
    for query in query_rows[canvas.evenly_spaced(len(query_rows), _DRAWN_QUERIES)]:
        is_match = identities == identities[query]
        is_dropped = is_match & (cameras == cameras[query])
        candidates = np.flatnonzero(gallery & ~is_dropped)
        # Squared distances less the query's squared norm, which does not affect the order.
        distances = squared_norms - 2 * embeddings @ embeddings[query]
        nearest = candidates[np.argsort(distances[candidates])[:_DRAWN_RANKS]]

        tiles.append(_with_border(picture_of(query), canvas.BLACK))
        for row in nearest:
            colour = canvas.GREEN if is_match[row] else canvas.RED
            tiles.append(_with_border(picture_of(row), colour))
        tiles += [canvas.blank(1, 1)] * (_DRAWN_RANKS - len(nearest))  # Fills the row.
    if not tiles:
        return {}
    return {"rank_lists": canvas.grid(tiles, columns=1 + _DRAWN_RANKS, gap=4)}


def _with_border(image: np.ndarray, colour: canvas.Colour) -> np.ndarray:
    image = canvas.resized_to_height(image, _HEIGHT)
    height, width, _ = image.shape
    tile = np.full((height + 2 * _BORDER, width + 2 * _BORDER, 3), colour, np.uint8)
    tile[_BORDER:-_BORDER, _BORDER:-_BORDER] = image
    return tile
