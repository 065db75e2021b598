"""Queries beside their nearest gallery images."""

from collections.abc import Callable

import numpy as np

from tftrain import canvas

_RANKS = 10


def rank_lists(
    embeddings: np.ndarray,
    identities: np.ndarray,
    cameras: np.ndarray,
    queries: np.ndarray,
    gallery: np.ndarray,
    picture_of: Callable[[int], np.ndarray],
) -> dict[str, np.ndarray]:
    """Takes what `retrieval_metrics` does. A match has a green frame, and a mistake a red one."""

    def framed(row: int, colour: canvas.Colour) -> np.ndarray:
        image = canvas.enlarged(picture_of(row), 72)
        tile = np.full((image.shape[0] + 6, image.shape[1] + 6, 3), colour, np.uint8)
        tile[3:-3, 3:-3] = image
        return tile

    tiles, norms = [], np.einsum("ij,ij->i", embeddings, embeddings)
    for query in np.flatnonzero(queries)[canvas.spread(int(queries.sum()), 8)]:
        alike = identities == identities[query]
        ranked = np.flatnonzero(gallery & ~(alike & (cameras == cameras[query])))
        distances = (norms - 2 * embeddings @ embeddings[query])[ranked]
        nearest = ranked[np.argsort(distances)[:_RANKS]]
        tiles.append(framed(query, canvas.BLACK))
        tiles += [framed(row, canvas.GREEN if alike[row] else canvas.RED) for row in nearest]
        tiles += [canvas.blank(1, 1)] * (_RANKS - len(nearest))
    return {"rank_lists": canvas.grid(tiles, 1 + _RANKS, gap=4)} if tiles else {}
