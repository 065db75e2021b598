"""Rank-k and mAP for re-identification, by the standard protocol."""

import collections
from collections.abc import Iterator

import numpy as np

from tftrain.metrics.precision import precision_at_matches

_BLOCK_BYTES = 2**27
_RANKS = (1, 5, 10)


def has_match(
    identities: np.ndarray, cameras: np.ndarray, queries: np.ndarray, gallery: np.ndarray
) -> np.ndarray:
    """For each query, whether the gallery has its identity from another camera."""
    pairs = list(zip(identities.tolist(), cameras.tolist(), strict=True))
    alike = collections.Counter(identities[gallery].tolist())
    dropped = collections.Counter(pairs[index] for index in np.flatnonzero(gallery))
    return np.array([alike[pairs[i][0]] > dropped[pairs[i]] for i in np.flatnonzero(queries)], bool)


def retrieval_metrics(
    embeddings: np.ndarray,
    identities: np.ndarray,
    cameras: np.ndarray,
    queries: np.ndarray,
    gallery: np.ndarray,
) -> dict[str, float]:
    """Ranks by Euclidean distance. `queries` and `gallery` are masks over the rows.

    Gallery items with a query's identity and camera are dropped. A match that ties with a wrong
    item ranks behind it, so equal embeddings never look good.
    """
    theirs, their_cameras = identities[gallery], cameras[gallery]
    order = np.argsort(theirs, kind="stable")
    by_identity = theirs[order]
    scored = np.flatnonzero(queries)[has_match(identities, cameras, queries, gallery)]
    precisions, ranks = [], []
    for query, distances in zip(scored, _distances(embeddings, scored, gallery), strict=True):
        start, stop = (
            np.searchsorted(by_identity, identities[query], side) for side in ("left", "right")
        )
        alike = order[start:stop]
        is_dropped = their_cameras[alike] == cameras[query]
        distances[alike[is_dropped]] = np.inf
        matches = np.sort(distances[alike[~is_dropped]])
        ranked = np.sort(distances[distances <= matches[-1]])  # The rest changes nothing.
        precisions.append(precision_at_matches(ranked, matches) if len(ranked) else np.nan)
        ranks.append(1 + np.sum(ranked <= matches[0]) - np.sum(matches == matches[0]))
    is_valid = len(scored) and np.isfinite(embeddings).all()
    metrics = {"map": precisions} | {f"rank{k}": [rank <= k for rank in ranks] for k in _RANKS}
    means = {name: float(np.mean(x)) if is_valid else float("nan") for name, x in metrics.items()}
    return means | {"queries": len(scored), "skipped_queries": int(queries.sum()) - len(scored)}


def _distances(
    embeddings: np.ndarray, queries: np.ndarray, gallery: np.ndarray
) -> Iterator[np.ndarray]:
    """Yields squared distances less the query's own norm, which does not affect the order.

    They are taken to all rows and then picked, so that the gallery is never copied.
    """
    norms = np.einsum("ij,ij->i", embeddings, embeddings)
    rows = max(_BLOCK_BYTES // (embeddings.itemsize * len(embeddings)), 1)
    for start in range(0, len(queries), rows):
        for products in embeddings[queries[start : start + rows]] @ embeddings.T:
            yield (norms - 2 * products)[gallery]
