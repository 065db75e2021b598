"""Flags, flagfiles, and the answers that the commands give before TensorFlow loads."""

import subprocess
import sys

import pytest
from absl import flags

from tests.configs import ROOT
from tftrain import InputError, cli


def parse(*arguments):
    """Returns the overrides, and the values of --workdir and --watch."""
    values = flags.FlagValues()
    flags.DEFINE_string("workdir", "", "Help.", values)
    flags.DEFINE_bool("watch", default=False, help="Help.", flag_values=values)
    overrides = cli.parse(arguments, values)
    return overrides, values.workdir, values.watch


@pytest.mark.parametrize(
    "text",
    [
        "--workdir=my run#1\n--watch\n--config.seed=3\n",
        "\ufeff# A note\r\n\r\n  --workdir=my run#1  \r\n--watch\r\n--config.seed=3",
        '--workdir="my run#1" \\\n--watch \\\n--config.seed 3  # lucky\n',
        "--workdir = 'my run#1'\n--watch  # for good\n--config.seed=3 \\\n",
    ],
)
def test_flagfiles_read_as_people_save_them(tmp_path, text):
    (tmp_path / "a.flags").write_bytes(text.encode())
    flagfile = f"--flagfile={tmp_path / 'a.flags'}"
    assert parse(flagfile) == ({"seed": "3"}, "my run#1", True)
    assert parse(flagfile, "--config.seed", "4", "--nowatch") == ({"seed": "4"}, "my run#1", False)


def test_a_quoted_value_may_look_like_a_flag_and_an_empty_one_may_have_a_comment(tmp_path):
    (tmp_path / "a.flags").write_text('--workdir="a --b"\n--config.data.root= # none\n')
    assert parse(f"--flagfile={tmp_path / 'a.flags'}") == ({"data.root": ""}, "a --b", False)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--wrkdir=x", "Did you mean --workdir"),
        ("--train.steps=1", "Did you mean --config.train.steps"),
        ("--workdir", "needs a value"),
        ("--flagfile=no_dashes.flags", "no_dashes.flags, line 2"),
        ("--flagfile=loop.flags", "includes itself"),
        ("--flagfile=absent.flags", "Cannot read"),
        ("--flagfile=two.flags", "two.flags, line 2.*two flags"),
        ("--flagfile=switch.flags", "switch.flags, line 1.*two flags"),
        ("--flagfile=/dev/zero", "larger than 1 MiB"),
        ("--flagfile=~no-such-user/run.flags", "cannot be a path"),
    ],
)
def test_bad_flags_are_named(tmp_path, monkeypatch, argument, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "no_dashes.flags").write_text("--watch\nworkdir=x\n")
    (tmp_path / "loop.flags").write_text("--flagfile=loop.flags")
    (tmp_path / "two.flags").write_text("--watch\n--workdir=runs/a --config.train.steps=3\n")
    (tmp_path / "switch.flags").write_text("--config.data.flip --watch\n")
    with pytest.raises(InputError, match=message):
        parse(argument)


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("tftrain.train --help", 0, "--resume_from"),
        ("tftrain.evaluate --help", 0, "--poll_seconds"),
        ("tftrain.train --config=video/small --workdir=w --config.sed=1", 2, "seed?"),
        ("tftrain.train --config=video/small --workdir=gs://a/b", 2, "not supported"),
        ("tftrain.evaluate --workdir=w", 2, "holds no run"),
        ("tftrain recipes", 0, "lidar/small"),
        ("tftrain keys points/small", 0, "model.width=16\n    The width to which"),
        ("tftrain export --help", 0, "--format"),
        ("tftrain demo --config.train.step=1", 2, "Did you mean train.steps"),
        ("tftrain check --config=lidar/small --config.data.types=Bus", 2, "must be one of Car"),
        ("tftrain predict --workdir=nowhere --input=.", 2, "holds no run"),
        ("tftrain.status --help", 0, "RUN..."),
        ("tftrain trian", 2, "Did you mean train"),
    ],
)
def test_help_and_errors_need_no_tensorflow_and_write_nothing(tmp_path, command, status, message):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", *command.split()],
        cwd=tmp_path,
        env={"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == status
    assert message in result.stdout + result.stderr
    assert "tensorflow" not in result.stderr  # -X importtime lists every import there.
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())
