"""The task behind `api.fit`: a compiled model with its own losses, metrics and optimizer."""

import inspect
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain import internals
from tftrain.config.engine_keys import COMPILED
from tftrain.console import log
from tftrain.errors import InputError
from tftrain.references import find_callable
from tftrain.task import Arrays, Scorer, Split, Task, Tensors
from tftrain.tasks.fit import compiled, definition, fingerprint, sources
from tftrain.tasks.fit.examples import Form, leaves_of
from tftrain.tasks.fit.splits import FitSplit
from tftrain.tasks.fit.streams import DatasetSplit

_BATCH_LOSS = "batch/loss"
_SERVING_ROWS = 2


class FitTask(Task):
    """Trains as `model.fit` does.

    Args:
        config: the run's config.
        model: the compiled model. Without it, `model.name` builds one, or a stored run has one.
        data: the examples, by the name of their split. The rest come from the `data.*` functions.
    """

    _sums_layer_losses = True

    def __init__(
        self,
        config: ConfigDict,
        model: keras.Model | None = None,
        data: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(config)
        self._builds_model = model is None
        self._model = model
        self._data = dict(data or {})
        self._splits: dict[str, FitSplit] = {}
        self._definition: Path | None = None
        self._loss_may_grow = False  # With the size of the batch.

    @override
    def open_split(self, name: str) -> FitSplit:
        if name not in self._splits:
            data = self._data[name] if name in self._data else self._call(f"data.{name}")
            self._splits[name] = sources.open_data(data, name, self.config)
        return self._splits[name]

    @override
    def build_model(self) -> keras.Model:
        needs_loss = not self._definition or "eval" in self._splits
        form = self._form if needs_loss else self._form.inputs
        model = self._find_model(needs_loss=needs_loss)
        if needs_loss:
            compiled.drop_numbers_of_metrics(model)
        if self._definition and self.config.train.precision == "float32":  # As for an export.
            compiled.compute_in_float32(model)
        self._warn_of_batches(model)
        rows = self.config.train.tower_size
        self._loss_may_grow = compiled.build_for(model, form, rows, with_loss=needs_loss)
        self._model = model
        return model

    @override
    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        parts = self._splits["train"].form.parts(batch)
        outputs = compiled.forward(model, parts.x, training=True)
        # The step takes the mean of the towers, and such a loss is to be their sum.
        towers = self.config.train.batch_size // self.config.train.tower_size
        with internals.summed_losses_scaled(model, towers):
            return {"compiled": compiled.total_loss(model, parts, outputs, training=True)}, {}

    @override
    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        if "eval" not in self._splits:
            return self.serve(model, batch)
        parts = self._splits["eval"].form.parts(batch)
        outputs = compiled.forward(model, parts.x, training=False)
        loss = compiled.total_loss(model, parts, outputs, training=False)
        return _with_rows(_named(model, outputs)) | {_BATCH_LOSS: loss}

    @override
    def start_scoring(self, split: Split) -> Scorer:
        return _MeanLoss()

    @override
    def open_inputs(self, path: Path) -> Split:
        return self._open_objects(path)

    @override
    def serving_example(self) -> Arrays:
        rng = np.random.default_rng(0)
        example = self._form.inputs.zeros(_SERVING_ROWS)
        for array in example.values():
            if array.dtype.kind == "f":
                array[...] = rng.random(array.shape)
            elif array.dtype.kind != "O":  # Any vocabulary has the tokens 0 and 1.
                array[...] = rng.integers(2, size=array.shape)
        return example

    @override
    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        x = self._form.inputs.parts(inputs).x
        return _with_rows(_named(model, compiled.predicted(model, x)))

    @override
    def _open_objects(self, inputs: object) -> Split:
        split = sources.open_unlabelled(inputs, self._form, self.config)
        wanted = self._form.inputs
        if split.form.inputs.entries.keys() != wanted.entries.keys():
            raise InputError(f"The inputs have {split.form.inputs}. The model takes {wanted}.")
        assert self._model
        rows = self.config.train.tower_size
        compiled.build_for(self._model, split.form.inputs, rows, with_loss=False)
        return split

    @override
    def _evaluates_unpadded(self) -> bool:
        return True

    @override
    def _keys_from_data(self) -> dict[str, Any]:
        if not self._model or "train" not in self._splits:
            return {}
        evaluation_keys = self._evaluation_keys()  # First, since it opens the other stream.
        return evaluation_keys | self._stream_keys() | self._model_keys(self._model)

    @override
    def _store_definition(self, folder: Path) -> None:
        definition.store(folder, self._form, None if self._builds_model else self._model)

    @override
    def _use_definition(self, folder: Path) -> None:
        self._definition = folder

    @property
    def _form(self) -> Form:
        if self._definition:
            return definition.read_form(self._definition)
        return self.open_split("train").form

    def _find_model(self, *, needs_loss: bool) -> keras.Model:
        if self._model and not self._builds_model:
            return self._model
        if self._definition and not self.config.model.name:
            return definition.read_model(self._definition, compiled=needs_loss)
        model = self._call("model.name")
        compiled.check_compiled(model, f"The result of {self.config.model.name}")
        return model

    def _call(self, key: str) -> Any:
        """Calls the user's function that a key names, with the config if it asks for that."""
        section, name = key.split(".")
        reference = self.config[section][name]
        if not reference:
            wanted = "the compiled model" if section == "model" else f"the {name} examples"
            remark = " A run does not store what api.fit was given." if self._definition else ""
            raise InputError(
                f"There is nothing to take {wanted} from.{remark} Name a function that returns "
                f"it, with --config.{key}=module:function."
            )
        function = find_callable(reference, key)
        signature = inspect.signature(function)
        arguments = {"config": self.config} if "config" in signature.parameters else {}
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise InputError(
                f"{key} is {reference}, which must take no argument, or only `config`: {error}."
            ) from None
        return function(**arguments)

    def _warn_of_batches(self, model: keras.Model) -> None:
        """Without a declared input, a batch of a fixed size looks like a sequence."""
        if model.built and getattr(model, "inputs", None):
            return
        for name, split in self._splits.items():
            if isinstance(split, DatasetSplit) and split.ends_in_batching:
                log.warning(
                    f"The dataset of {name} has been batched, and each batch is taken for one "
                    f"example ({split.form}). If that is not meant, pass dataset.unbatch()."
                )

    def _evaluation_keys(self) -> dict[str, Any]:
        config = self.config
        every = config.eval.every
        if every is None:
            epoch_size = config.train.epoch_size or len(self._splits["train"])
            has_examples = "eval" in self._data or config.data.eval
            every = math.ceil(epoch_size / config.train.batch_size) if has_examples else 0
        if config.eval.patience and not every:
            raise InputError("eval.patience needs evaluation examples. Pass some, or set it to 0.")
        if every:
            self._check_evaluation_form(self.open_split("eval").form)
        return {"eval.every": every}

    def _check_evaluation_form(self, form: Form) -> None:
        training = self._splits["train"].form
        if form.entries == training.entries:
            return
        if len(leaves_of(form.names.y)) != len(leaves_of(training.names.y)):
            raise InputError(f"The eval examples have {form}, and the train ones have {training}.")
        assert self._model
        compiled.build_for(self._model, form, self.config.train.tower_size, with_loss=True)

    def _stream_keys(self) -> dict[str, Any]:
        streams = {
            name: split for name, split in self._splits.items() if isinstance(split, DatasetSplit)
        }
        if "train" in streams and self.config.bn.precise_batches:
            raise InputError(
                "bn.precise_batches needs the run's first batches again, and a stream cannot go "
                "back. Set it to 0, or pass examples that can be indexed."
            )
        return {"fit.first_examples": " ".join(split.beginning for split in streams.values())}

    def _model_keys(self, model: keras.Model) -> dict[str, Any]:
        config = self.config
        precision = compiled.precision_of(model)
        if config.train.precision not in ("float32", precision):
            raise InputError(
                f"train.precision is {config.train.precision}, but the model's layers compute in "
                f"{precision}. Before you build it, call "
                f"keras.config.set_dtype_policy('mixed_{config.train.precision}')."
            )
        optimizer = compiled.inner_optimizer(model)
        is_in_use = config.optimizer.name == COMPILED
        rate = compiled.first_rate(optimizer)
        has_other_rate = config.optimizer.lr not in (None, rate)
        if is_in_use and has_other_rate and compiled.schedule_of(optimizer):
            raise InputError(
                "optimizer.lr has no effect, since the compiled optimizer has a schedule. "
                "Change the schedule, or set optimizer.lr=auto."
            )
        eval_batch_size = config.eval.batch_size
        if eval_batch_size is None and self._loss_may_grow:
            eval_batch_size = config.train.batch_size  # Or the two losses could not be compared.
        return {
            "eval.batch_size": eval_batch_size,
            "train.precision": precision,
            "train.eager": config.train.eager or bool(model.run_eagerly),
            "optimizer.lr": rate if config.optimizer.lr is None else config.optimizer.lr,
            "fit.layers": fingerprint.digest_layers(model),
            "fit.losses": fingerprint.describe_losses(model),
            "fit.optimizer": fingerprint.describe_optimizer(optimizer) if is_in_use else "",
        }


class _MeanLoss(Scorer):
    """The engine adds the compiled metrics, as it does those of any layer."""

    def __init__(self) -> None:
        self._total = 0.0
        self._examples = 0

    @override
    def add(self, predictions: Arrays) -> None:
        count = len(predictions["index"])
        self._total += count * float(predictions[_BATCH_LOSS])
        self._examples += count

    @override
    def result(self) -> dict[str, float]:
        return {"loss": self._total / self._examples}


def _named(model: keras.Model, outputs: Any) -> Tensors:
    """Names one output "output", and several by their keys or their layers, or else by number."""
    if not keras.tree.is_nested(outputs):
        return {"output": outputs}
    paths = keras.tree.flatten_with_path(outputs)
    names = ["_".join(map(str, path)) for path, _ in paths]
    if not isinstance(outputs, Mapping):
        given = {internals.given_layer_name(layer) for layer in model.layers}
        of_layers = [name for name in getattr(model, "output_names", ()) if name in given]
        has_all = len(set(of_layers)) == len(names)
        names = of_layers if has_all else [f"output_{name}" for name in names]
    return {name: output for name, (_, output) in zip(names, paths, strict=True)}


def _with_rows(outputs: Tensors) -> Tensors:
    """Leaves out the outputs that are of a whole batch, and widens 16-bit ones."""
    kept = {}
    for name, output in outputs.items():
        if output is None or not output.shape.rank:
            continue
        is_narrow = output.dtype in (tf.bfloat16, tf.float16)
        free_name = "output_index" if name == "index" else name  # The engine numbers rows there.
        kept[free_name] = tf.cast(output, tf.float32) if is_narrow else output
    return kept
