"""Draws examples with their predicted classes, and the confusion matrix."""

from collections.abc import Callable, Sequence

import numpy as np

from tftrain import canvas
from tftrain.canvas import BLACK, GREEN, LINE_HEIGHT, RED
from tftrain.data.labels.listing import classes_in

_DRAWN_EXAMPLES = 16
_MAX_CLASSES = 40
_FULL_SHADE = (200, 130, 30)  # What a cell with all of its row takes from white, leaving blue.

# In pixels.
_CELL = 28
_MARGIN = 150  # The room for a class's name.
_TEXT_LEFT = 2
_TEXT_TOP = 7


def classification_pictures(
    top_classes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    picture_of: Callable[[int], np.ndarray],
) -> dict[str, np.ndarray]:
    """Returns a sheet of "examples" and, if each has one label, the "confusion" matrix.

    Args:
        top_classes: The predicted class numbers, [n].
        scores: Their probabilities, [n].
        labels: Class numbers [n], or multi-hot [n, classes].
        classes: The class names.
        picture_of: Draws the example of a row.
    """
    tiles = []
    for row in canvas.evenly_spaced(len(scores), _DRAWN_EXAMPLES):
        top_class = int(top_classes[row])
        true_classes = classes_in(labels[row])
        colour = GREEN if top_class in true_classes else RED
        prediction = f"{classes[top_class]} {scores[row]:.2f}"
        truth = "true: " + ", ".join(classes[number] for number in true_classes)
        tiles.append(canvas.captioned(picture_of(row), (prediction, colour), (truth, BLACK)))
    pictures = {"examples": canvas.grid(tiles, columns=4)}
    if labels.ndim == 1:
        pictures["confusion"] = confusion_matrix(top_classes, labels, classes)
    return pictures


def confusion_matrix(
    predicted: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> np.ndarray:
    """Draws how often each true class, in a row, was predicted as each class, in a column.

    A cell's shade is its share of the true class. Of more than 40 classes, those are shown that
    take part in the most mistakes.
    """
    shown = _most_confused(predicted, labels, len(classes))
    counts = np.array(
        [np.bincount(predicted[labels == label], minlength=len(classes)) for label in shown]
    )
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    cells = _draw_cells(counts[:, shown], shares[:, shown])
    row_names = _draw_names([classes[number] for number in shown])
    column_names = np.rot90(row_names)
    return np.vstack([np.hstack([_draw_legend(), column_names]), np.hstack([row_names, cells])])


def _most_confused(predicted: np.ndarray, labels: np.ndarray, class_count: int) -> np.ndarray:
    is_wrong = predicted != labels
    involved = np.concatenate([predicted[is_wrong], labels[is_wrong]])
    mistakes = np.bincount(involved, minlength=class_count)
    return np.sort(np.argsort(-mistakes, kind="stable")[:_MAX_CLASSES])


def _draw_cells(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    colours = (255 - shares[..., None] * _FULL_SHADE).astype(np.uint8)
    image = colours.repeat(_CELL, axis=0).repeat(_CELL, axis=1)
    texts = [
        (column * _CELL + _TEXT_LEFT, row * _CELL + _TEXT_TOP, str(count), BLACK)
        for (row, column), count in np.ndenumerate(counts)
        if count
    ]
    return canvas.with_text(image, texts)


def _draw_names(names: Sequence[str]) -> np.ndarray:
    texts = [(_TEXT_LEFT, row * _CELL + _TEXT_TOP, name, BLACK) for row, name in enumerate(names)]
    return canvas.with_text(canvas.blank(len(names) * _CELL, _MARGIN), texts)


def _draw_legend() -> np.ndarray:
    texts = [
        (_TEXT_LEFT, _MARGIN - 2 * LINE_HEIGHT, "columns: predicted", RED),
        (_TEXT_LEFT, _MARGIN - LINE_HEIGHT, "rows: true", GREEN),
    ]
    return canvas.with_text(canvas.blank(_MARGIN, _MARGIN), texts)
