"""The folders that an evaluation writes on request, outside its run."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from tftrain.rundir.destination import Destination


@dataclasses.dataclass(frozen=True)
class EvaluationFiles:
    """Those of `--predictions` and `--report`. It is true if either is wanted."""

    predictions: Destination | None = None
    report: Destination | None = None

    @classmethod
    def named(
        cls, predictions: str, report: str, inputs: Sequence[Path], *, overwrite: bool
    ) -> "EvaluationFiles":
        """Takes the flags' values, which may be empty. The rest is as for `Destination`."""

        def folder(text: str, flag: str) -> Destination | None:
            if not text:
                return None
            return Destination(text, flag, is_folder=True, overwrite=overwrite, inputs=inputs)

        return cls(folder(predictions, "--predictions"), folder(report, "--report"))

    def __bool__(self) -> bool:
        return bool(self.predictions or self.report)
