"""Examples with their predicted classes, and the confusion matrix."""

from collections.abc import Callable, Sequence

import numpy as np

from tftrain import canvas
from tftrain.canvas import BLACK, GREEN, LINE, RED
from tftrain.data.labels.listing import classes_in

_MOST_CLASSES = 40
_CELL, _MARGIN = 28, 150


def classification_pictures(
    scores: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    picture_of: Callable[[int], np.ndarray],
) -> dict[str, np.ndarray]:
    """`scores` are probabilities; `labels` are numbers, or rows with 1 for each class present."""
    tiles = []
    for row in canvas.spread(len(scores), 16):
        top = int(scores[row].argmax())
        true = classes_in(labels[row])
        guess = (f"{classes[top]} {scores[row, top]:.2f}", GREEN if top in true else RED)
        truth = (f"true: {', '.join(classes[number] for number in true)}", BLACK)
        tiles.append(canvas.captioned(picture_of(row), guess, truth))
    pictures = {"examples": canvas.grid(tiles, 4)}
    if labels.ndim == 1:
        pictures["confusion"] = confusion_matrix(scores.argmax(1), labels, classes)
    return pictures


def confusion_matrix(guesses: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Of many classes it shows the 40 that are in the most mistakes. Shades are shares of a row."""
    wrong = guesses != labels
    mistakes = np.bincount(np.append(guesses[wrong], labels[wrong]), minlength=len(classes))
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    counts = np.array(
        [np.bincount(guesses[labels == true], minlength=len(classes)) for true in shown]
    )
    shares = (counts / np.maximum(counts.sum(1, keepdims=True), 1))[:, shown]
    cells = (255 - shares[..., None] * (200, 130, 30)).astype(np.uint8)
    cells = canvas.written(
        cells.repeat(_CELL, 0).repeat(_CELL, 1),
        [
            (column * _CELL + 2, row * _CELL + 7, str(count), BLACK)
            for (row, column), count in np.ndenumerate(counts[:, shown])
            if count
        ],
    )
    names = [(2, place * _CELL + 7, classes[number], BLACK) for place, number in enumerate(shown)]
    side = canvas.written(canvas.blank(len(cells), _MARGIN), names)
    legend = [
        (2, _MARGIN - 2 * LINE, "columns: predicted", RED),
        (2, _MARGIN - LINE, "rows: true", GREEN),
    ]
    corner = canvas.written(canvas.blank(_MARGIN, _MARGIN), legend)
    top = np.rot90(side)
    return np.vstack([np.hstack([corner, top]), np.hstack([side, cells])])
