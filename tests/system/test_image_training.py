"""The image task from end to end: with one label, with several, and as linear probes."""

import json

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from tests.helpers import column, command, evaluate, records, state, train
from tftrain import InputError
from tftrain.tasks.image.synthetic import write_shapes


@pytest.fixture(scope="module")
def shapes_run(tmp_path_factory):
    return train(
        tmp_path_factory.mktemp("shapes") / "run",
        recipe="image/small",
        train__steps=60,
        train__batch_size=64,
        bn__momentum=0.5,
    )


@pytest.fixture(scope="module")
def predicted_classes(shapes_run):
    folder = shapes_run.parent / "predictions"
    evaluate(shapes_run, f"--predictions={folder}")
    return json.loads((folder / "class.json").read_text())


@pytest.fixture(scope="module")
def evaluate_standalone(shapes_run):
    """Evaluates the run's weights from a file of their own, with no run directory."""
    path = shapes_run.parent / "weights.safetensors"
    weights = {
        name.removeprefix("model/"): value
        for name, value in state(shapes_run).items()
        if name.startswith("model/")
    }
    safetensors.numpy.save_file(weights, path)

    def run(*flags, **keys):
        flags = ("--config=image/small", f"--weights={path}", *flags)
        assert command("evaluate", "", *flags, **keys) == 0

    return run


def test_it_learns_shapes(shapes_run):
    (record,) = records(shapes_run, "eval")
    assert record["examples"] == 200
    assert record["top1"] > 0.6  # Chance is 0.25.


def test_its_predictions_agree_with_its_score(shapes_run, predicted_classes):
    is_right = [path.startswith(f"{name}/") for path, name in predicted_classes.items()]
    assert len(is_right) == 200
    assert column(shapes_run, "top1", "eval") == [np.mean(is_right)]


def test_standalone_weights_predict_as_their_run_does(
    evaluate_standalone, predicted_classes, tmp_path
):
    evaluate_standalone(f"--predictions={tmp_path / 'out'}")
    assert json.loads((tmp_path / "out/class.json").read_text()) == predicted_classes


def test_standalone_weights_are_scored_on_ten_crops(evaluate_standalone, capsys):
    evaluate_standalone(eval__crops=10, data__resize=30, data__eval_limit=20, eval__batch_size=20)
    assert "(20 examples)" in capsys.readouterr().out


def test_standalone_weights_must_fit_the_model(evaluate_standalone):
    with pytest.raises(InputError, match="nothing that fits head/kernel"):
        evaluate_standalone(data__crop=64)


def test_it_learns_several_labels_with_some_ignored(tmp_path):
    rng = np.random.default_rng(0)
    rows = ["file,red,green,blue"]
    for number in range(60):
        multi_hot = rng.integers(2, size=3)
        Image.new("RGB", (9, 12), tuple(200 * multi_hot)).save(tmp_path / f"{number}.png")
        red, green, blue = np.where(rng.random(3) < 0.2, -1, multi_hot)
        rows.append(f"{number}.png,{red},{green},{blue}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    run = train(
        tmp_path / "run",
        recipe="image/small",
        data__root=tmp_path,
        data__crop=8,
        train__steps=30,
        train__batch_size=32,
        train__focal_gamma=2,
        train__mixup=0.2,
    )
    assert column(run, "map", "eval") == [1]
    assert json.loads((run / "config.json").read_text())["config"]["data"]["multi_label"] is True


def test_probes_are_each_scored_and_leave_the_backbone_alone(tmp_path):
    probes = {"stem", "stage1", "stage2", "stage3", "stage4", "pool"}
    write_shapes(tmp_path / "data", counts=(4, 4))
    run = train(
        tmp_path / "run",
        recipe="image/linear_probe",
        init__weights="",
        data__root=tmp_path / "data",
        data__crop=32,
        model__depth=10,
        model__width=4,
        train__steps=4,
        train__batch_size=8,
        train__tower_size=8,
        eval__batch_size=16,
        checkpoint__every=2,
    )
    early = state(run, 2)
    late = state(run, 4)
    changed = [name for name in late if not np.array_equal(early[name], late[name])]
    changed_layers = {name.split("/")[1] for name in changed if name.startswith("model/")}
    assert changed_layers == {f"probe_{probe}" for probe in probes}
    assert not any(name.startswith("optimizer/momentum/backbone") for name in late)

    (record,) = records(run, "eval")
    accuracies = [record[f"{probe}/top1"] for probe in probes]
    assert record["score"] == max(accuracies) > min(accuracies)
    evaluate(run, f"--predictions={tmp_path / 'out'}")
    assert {path.stem for path in (tmp_path / "out").iterdir()} == probes
