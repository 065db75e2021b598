"""The report of `evaluate --report`: a table of the classes, and one of the examples."""

from collections.abc import Iterator, Sequence

from tftrain.console import log
from tftrain.errors import abbreviate
from tftrain.metrics.analysis import Analysis, ClassResult
from tftrain.outputs import write_csv
from tftrain.rundir.destination import Destination

_PRINTED_CLASSES = 50
_MAX_NAME_WIDTH = 40
_DIGITS = 6


def write_report(analysis: Analysis, destination: Destination) -> None:
    """Prints the classes, and writes classes.csv and examples.csv into a folder."""
    results = analysis.by_class()
    log.info("%s", "\n".join(_table(results)))
    with destination.writing() as draft:
        write_csv(draft / "classes.csv", _class_rows(results))
        write_csv(draft / "examples.csv", _example_rows(analysis))
    log.info(f"The report is in {destination.path}: classes.csv, and examples.csv, worst first.")


def _table(results: Sequence[ClassResult]) -> Iterator[str]:
    shown = [result for result in results if result.support or result.predicted]
    if len(shown) > _PRINTED_CLASSES:
        yield f"The {_PRINTED_CLASSES} of {len(shown):,} classes with the lowest F1:"
        shown = sorted(shown, key=lambda result: result.f1)[:_PRINTED_CLASSES]
    width = min(max(map(len, ["class", *(result.name for result in shown)])), _MAX_NAME_WIDTH)
    yield f"{'class':{width}}  precision  recall     f1  support"
    for name, precision, recall, f1, support, _ in shown:
        yield f"{name:{width}}  {precision:9.3f}  {recall:6.3f}  {f1:5.3f}  {support:7,}"
    if absent := [result.name for result in results if not result.support]:
        yield f"No example has {abbreviate(absent)}."


def _class_rows(results: Sequence[ClassResult]) -> Iterator[Sequence[object]]:
    yield "class", "precision", "recall", "f1", "support", "predicted"
    for name, precision, recall, f1, support, predicted in results:
        shares = (round(share, _DIGITS) for share in (precision, recall, f1))
        yield name, *shares, support, predicted


def _example_rows(analysis: Analysis) -> Iterator[Sequence[object]]:
    columns = ["file", "label", "prediction", "score", "correct"]
    if analysis.is_multi_label:
        columns.append("worst_class")
    yield columns
    for example in analysis.examples(analysis.worst_first()):
        row = (
            example.name,
            "; ".join(example.labels),
            "; ".join(example.predicted),
            round(example.score, _DIGITS),
            int(example.is_right),
            example.decisive,
        )
        yield row[: len(columns)]
