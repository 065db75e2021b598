import subprocess
import sys

import pytest
from absl import flags

from tests.configs import ROOT, make_config
from tftrain import InputError, cli, config


def test_overrides_are_typed_by_their_key():
    found = make_config(
        "video/small",
        train__steps="1e3",
        optimizer__lr=1,
        train__trainable="head, backbone/stem",
        data__resize="(128,171)",
        train__xla="False",
    )
    assert (found.train.steps, found.optimizer.lr, found.train.xla) == (1000, 1.0, False)
    assert type(found.train.steps) is int and type(found.optimizer.lr) is float
    assert found.train.trainable == ("head", "backbone/stem")
    assert found.data.resize == (128, 171)
    with pytest.raises(AttributeError, match="immutable"):
        found.train.steps = 5


def test_epochs_on_the_command_line_win_over_a_recipes_steps_but_not_over_their_own():
    assert make_config(train__epochs=3).train.steps == 0
    assert make_config(train__epochs=3, train__steps=7).train.steps == 7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train__step": 1}, r"Unknown config key train.step\. Did you mean train.steps\?"),
        ({"lr": 1}, "Did you mean optimizer.lr"),
        ({"train__steps": "many"}, "train.steps must be a whole number, not 'many'"),
        ({"train__steps": 1.5}, "whole number"),
        ({"optimizer__lr": "nan"}, "optimizer.lr must be a number"),
        ({"train__tower_size": 0}, "at least 1"),
        ({"train__tower_size": 5}, "must divide train.batch_size"),
        ({"train__deterministic": "maybe"}, "true or false"),
        ({"optimizer__name": "adm"}, "Did you mean adam"),
        ({"optimizer__lr_multipliers": "head"}, "NAME=FACTOR"),
        ({"schedule__boundaries": "0.5"}, "no effect with schedule.name=cosine"),
        ({"schedule__warmup": 100}, "past the end"),
        ({"bn__sync": True, "train__xla": True}, "bn.sync cannot"),
        ({"data__crop": 999}, "does not fit"),
        ({"data__root": "s3://bucket/x"}, "s3:// is not supported"),
        ({"task": "vidoe"}, "Did you mean video"),
    ],
)
def test_bad_keys_are_named(keys, message):
    with pytest.raises(InputError, match=message):
        make_config("video/small", **keys)


def test_a_typo_in_a_recipe_gives_its_line(tmp_path):
    lines = ["import tftrain", "def get_config():", " c = tftrain.default_config('video')"]
    (tmp_path / "mine.py").write_text("\n".join([*lines, " c.train.stepz = 3"]))
    with pytest.raises(InputError, match=r"mine.py, line 4.*steps"):
        config.load_recipe(str(tmp_path / "mine.py"))
    with pytest.raises(InputError, match="Did you mean video/small"):
        config.load_recipe("video/smal")


def test_a_stored_config_resolves_to_itself():
    first = make_config(data__broken="")
    assert config.resolve(config.flatten(first.to_dict())).to_dict() == first.to_dict()


def parse(*arguments):
    values = flags.FlagValues()
    flags.DEFINE_string("workdir", "", "Help.", values)
    flags.DEFINE_bool("watch", False, "Help.", values)
    return cli.parse(arguments, values), values.workdir, values.watch


@pytest.mark.parametrize(
    "text",
    [
        "--workdir=my run#1\n--watch\n--config.seed=3\n",
        "\ufeff# A note\r\n\r\n  --workdir=my run#1  \r\n--watch\r\n--config.seed=3",
        '--workdir="my run#1" \\\n--watch \\\n--config.seed 3  # lucky\n',
    ],
)
def test_flagfiles_read_as_people_save_them(tmp_path, text):
    (tmp_path / "a.flags").write_bytes(text.encode())
    flagfile = f"--flagfile={tmp_path / 'a.flags'}"
    assert parse(flagfile) == ({"seed": "3"}, "my run#1", True)
    assert parse(flagfile, "--config.seed", "4", "--nowatch") == ({"seed": "4"}, "my run#1", False)


def test_bad_flags_are_named(tmp_path):
    (tmp_path / "a.flags").write_text("--watch\nworkdir=x\n")
    (tmp_path / "loop.flags").write_text(f"--flagfile={tmp_path / 'loop.flags'}")
    for argument, message in {
        "--wrkdir=x": "Did you mean --workdir",
        "--train.steps=1": "Did you mean --config.train.steps",
        f"--flagfile={tmp_path / 'a.flags'}": "a.flags, line 2",
        f"--flagfile={tmp_path / 'loop.flags'}": "includes itself",
        f"--flagfile={tmp_path / 'none'}": "Cannot read",
    }.items():
        with pytest.raises(InputError, match=message):
            parse(argument)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["tftrain.train", "--help"], 0, "--resume_from"),
        (["tftrain.evaluate", "--help"], 0, "--poll_seconds"),
        (["tftrain.train", "--config=video/small", "--workdir=w", "--config.sed=1"], 2, "seed?"),
        (["tftrain.train", "--config=video/small", "--workdir=gs://a/b"], 2, "not supported"),
        (["tftrain.evaluate", "--workdir=w"], 2, "holds no run"),
    ],
)
def test_help_and_config_errors_need_no_tensorflow(tmp_path, arguments, status, message):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", *arguments],
        cwd=tmp_path,
        env={"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == status
    assert message in result.stdout + result.stderr
    assert "tensorflow" not in result.stderr and "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())
