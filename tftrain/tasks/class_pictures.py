"""Draws examples with their predicted classes, and the confusion matrix."""

from collections.abc import Callable, Sequence

import numpy as np

from tftrain import canvas
from tftrain.canvas import BLACK, GREEN, LINE_HEIGHT, RED
from tftrain.metrics.analysis import Analysis, ExampleResult

_DRAWN_EXAMPLES = 16
_MAX_CLASSES = 40
_FULL_SHADE = (200, 130, 30)  # What a cell with all of its row takes from white, leaving blue.

# In pixels.
_MIN_TILE_WIDTH = 160
_CELL = 28
_MARGIN = 150  # The room for a class's name.
_TEXT_LEFT = 2
_TEXT_TOP = 7


def classification_pictures(
    analysis: Analysis, picture_of: Callable[[int], np.ndarray]
) -> dict[str, np.ndarray]:
    """Returns sheets of "examples" and "mistakes", and with one label the "confusion" matrix.

    `picture_of` draws an example, by its number.
    """
    spread = analysis.examples(canvas.evenly_spaced(len(analysis), _DRAWN_EXAMPLES))
    pictures = {}
    for name, examples in (("examples", spread), ("mistakes", analysis.mistakes(_DRAWN_EXAMPLES))):
        tiles = [_tile(example, picture_of(example.number)) for example in examples]
        pictures[name] = canvas.grid(tiles or [_no_mistakes()], columns=4)
    if not analysis.is_multi_label:
        pictures["confusion"] = confusion_matrix(*analysis.confusions(), analysis.classes)
    return pictures


def _no_mistakes() -> np.ndarray:
    """Returns a tile that says so, since TensorBoard would otherwise show an earlier step's."""
    return canvas.captioned(canvas.blank(1, _MIN_TILE_WIDTH), ("no mistakes", GREEN))


def _tile(example: ExampleResult, picture: np.ndarray) -> np.ndarray:
    prediction = f"{example.decisive} {example.score:.2f}", GREEN if example.is_right else RED
    truth = f"true: {', '.join(example.labels)}", BLACK
    return canvas.named(picture, example.name, _MIN_TILE_WIDTH, prediction, truth)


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
