"""The manual's examples run as they are written."""

import json
import re
import shlex
import shutil
import sys
import textwrap
import types

import numpy as np

from support.shards import write_split
from tests.checkpoints import save_pretrained
from tests.configs import ROOT, make_config
from tests.helpers import assert_same_state, column, command, exit_status, process, state, train
from tftrain.tasks.video.synthetic import write_moving_shapes


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_task_in_the_manual_trains_on_two_replicas_with_resume_and_the_daemon(
    tmp_path, monkeypatch
):
    recipe = tmp_path / "rings.py"
    recipe.write_text(blocks("docs/own_task.md", "python")[0])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "rings", raising=False)  # Another test has its own.
    keys = {"eval__every": 0, "checkpoint__every": 100, "train__deterministic": True}
    run = train(tmp_path / "run", recipe=recipe, devices=2, **keys)
    unbroken = state(run)
    shutil.rmtree(run / "checkpoints/00000200")  # As if it had been killed before that.
    with process("evaluate", run, "--watch", "--poll_seconds=0.1") as daemon:
        train(run, recipe=recipe, devices=2, **keys)
        assert exit_status(daemon) == 0
    del sys.modules["rings"]
    assert_same_state(state(run), unbroken)
    assert column(run, "step", "eval") == [100, 200]
    assert column(run, "accuracy", "eval")[1] > 0.9


def test_the_manuals_optional_methods_work(tmp_path, monkeypatch):
    task, open_inputs, sampler, keys, *_ = blocks("docs/own_task.md", "python")
    task = re.sub(r" *config.model.hidden = .*\n", "", task) + textwrap.indent(keys, "    ")
    task = task.replace("class Rings", textwrap.indent(sampler, "    ") + "\nclass Rings")
    source = task + textwrap.indent(open_inputs, "    ")
    recipe = tmp_path / "rings_in_full.py"
    recipe.write_text(source.replace("rings:Rings", "rings_in_full:Rings"))
    monkeypatch.syspath_prepend(tmp_path)
    run = train(tmp_path / "run", recipe=recipe, eval__every=0)
    np.save(tmp_path / "points.npy", [[0, 0], [3, 0]])
    output = tmp_path / "classes.json"
    assert not command("predict", run, f"--input={tmp_path / 'points.npy'}", f"--output={output}")
    entries = json.loads(output.read_text()).values()
    assert [np.argmax(entry["logits"]) for entry in entries] == [0, 1]


def test_the_manuals_split_of_shards_loads(tmp_path):
    names = {}
    exec(blocks("docs/shards.md", "python")[0], names)
    write_split(tmp_path, "train", "tfrecord", [{"values": [0.5, 1.5], "label": 3}], count=1)
    task = types.SimpleNamespace(config=make_config(data__root=tmp_path))
    example = names["open_split"](task, "train").load(0, None)
    np.testing.assert_equal(example, {"x": [0.5, 1.5], "label": 3})


def test_the_readmes_commands_run(tmp_path, monkeypatch):
    """They run in this process and at a tiny size, on generated videos in place of the user's."""
    monkeypatch.chdir(tmp_path)
    write_moving_shapes(tmp_path / "MY_VIDEOS", counts=(2, 1))
    (tmp_path / "NEW_VIDEOS").symlink_to(tmp_path / "MY_VIDEOS/val")
    block = next(block for block in blocks("README.md", "sh") if "MY_VIDEOS" in block)
    lines = [shlex.split(line, comments=True) for line in block.splitlines()]
    commands = [words[1:] for words in lines if words[0] == "tftrain"]
    assert [words[0] for words in commands] == ["check", "train", "evaluate", "predict", "export"]
    weights = save_pretrained(tmp_path / "weights", "dinov2")
    tiny = {"init__weights": weights, "data__resize": 16, "data__crop": 16, "train__steps": 2}
    for name, *flags in commands:
        assert not command(name, "", *flags, **(tiny if name in ("check", "train") else {}))
    shutil.copy(next(tmp_path.glob("MY_VIDEOS/val/*/*")), "clip.mp4")
    exec(blocks("docs/export.md", "python")[0])
    predictions = (tmp_path / "predictions.csv").read_text().splitlines()
    assert len(predictions) == 1 + 4 * 4  # A header, and four classes for each of four videos.
