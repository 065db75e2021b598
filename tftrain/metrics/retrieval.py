"""Rank-k and mAP for re-identification, by the standard protocol.

The protocol drops the gallery's images that have both the identity and the camera of a query, as
those are too easy to find.
"""

import collections
from collections.abc import Iterator

import numpy as np

from tftrain.metrics.precision import average_precision_by_distance

_BLOCK_BYTES = 2**27  # Distances are computed for as many queries at once as fit in this.
_RANKS = (1, 5, 10)


def has_match(
    identities: np.ndarray, cameras: np.ndarray, queries: np.ndarray, gallery: np.ndarray
) -> np.ndarray:
    """Returns, for each query, whether the gallery has its identity from another camera.

    The arguments are those of `retrieval_metrics`.
    """
    gallery_cameras = collections.defaultdict(set)
    for identity, camera in zip(identities[gallery], cameras[gallery], strict=True):
        gallery_cameras[identity].add(camera)
    matched = [
        bool(gallery_cameras[identity] - {camera})
        for identity, camera in zip(identities[queries], cameras[queries], strict=True)
    ]
    return np.array(matched, bool)


def retrieval_metrics(
    embeddings: np.ndarray,
    identities: np.ndarray,
    cameras: np.ndarray,
    queries: np.ndarray,
    gallery: np.ndarray,
) -> dict[str, float]:
    """Ranks the gallery for each query by Euclidean distance, and scores the rankings.

    A match that ties with a wrong image ranks behind it, so equal embeddings never look good.

    Args:
        embeddings: [n, width].
        identities: [n] numbers.
        cameras: [n] numbers.
        queries: [n], whether each image is a query.
        gallery: [n], whether each image is in the gallery. An image may be both.

    Returns:
        "map", "rank1", "rank5" and "rank10", which are NaN if an embedding is not finite or no
        query has a match; and the numbers of "queries" with a match and "skipped_queries" without.
    """
    scored = np.flatnonzero(queries)[has_match(identities, cameras, queries, gallery)]
    counts = {"queries": len(scored), "skipped_queries": int(queries.sum()) - len(scored)}
    if not len(scored) or not np.isfinite(embeddings).all():
        names = ["map", *(f"rank{k}" for k in _RANKS)]
        return dict.fromkeys(names, float("nan")) | counts

    gallery_cameras = cameras[gallery]
    members = rows_by_identity(identities[gallery])
    precisions = []
    first_match_ranks = []
    for query, distances in zip(
        scored, ranking_distances(embeddings, scored, gallery), strict=True
    ):
        same_identity = members[identities[query]]
        is_dropped = gallery_cameras[same_identity] == cameras[query]
        distances[same_identity[is_dropped]] = np.inf
        matches = np.sort(distances[same_identity[~is_dropped]])
        # What lies beyond the last match changes no score, so it need not be sorted.
        ranked = np.sort(distances[distances <= matches[-1]])
        precisions.append(average_precision_by_distance(ranked, matches) if len(ranked) else np.nan)
        wrong_ahead = np.sum(ranked <= matches[0]) - np.sum(matches == matches[0])
        first_match_ranks.append(wrong_ahead + 1)

    metrics = {"map": float(np.mean(precisions))}
    for k in _RANKS:
        metrics[f"rank{k}"] = float(np.mean(np.array(first_match_ranks) <= k))
    return metrics | counts


def rows_by_identity(identities: np.ndarray) -> dict[int, np.ndarray]:
    """Returns the rows that have each identity. Both identities and rows are in rising order."""
    order = np.argsort(identities, kind="stable")
    distinct, counts = np.unique(identities, return_counts=True)
    groups = np.split(order, counts.cumsum())[:-1]  # Nothing is left after the last cut.
    return dict(zip(distinct.tolist(), groups, strict=True))


def ranking_distances(
    embeddings: np.ndarray, query_rows: np.ndarray, gallery: np.ndarray
) -> Iterator[np.ndarray]:
    """Yields, for each query q, |g|^2 - 2 q.g for every g of the gallery.

    That is the squared distance less |q|^2, which does not affect the order. The products are
    taken with all rows and then picked, so that the gallery is never copied.
    """
    squared_norms = np.einsum("ij,ij->i", embeddings, embeddings)
    bytes_per_query = embeddings.itemsize * len(embeddings)
    block_size = max(_BLOCK_BYTES // bytes_per_query, 1)
    for start in range(0, len(query_rows), block_size):
        block = embeddings[query_rows[start : start + block_size]]
        for products in block @ embeddings.T:
            yield (squared_norms - 2 * products)[gallery]
