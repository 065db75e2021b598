"""Messages name flags in a shell, and arguments in Python."""

import pytest

from tftrain import InputError, advice, api
from tftrain.console import log


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Choose another --workdir.", "Choose another workdir."),
        ("or pass --allow_changes to go on", "or pass allow_changes=True to go on"),
        ("--input is a, or pass --overwrite.", "inputs is a, or pass overwrite=True."),
        ("Use --devices=gpu:0,1, or not.", 'Use devices="gpu:0,1", or not.'),
        ("With --config.eval.boxes=FILE.csv.", 'With overrides={"eval.boxes": "FILE.csv"}.'),
        ("pass --config.log.callback=", 'pass overrides={"log.callback": ""}'),
        (
            "`tftrain evaluate --workdir=a` or --name=b",
            '`tftrain evaluate --workdir=a` or name="b"',
        ),
    ],
)
def test_a_flag_becomes_its_argument(message, expected):
    assert advice.with_arguments(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        "  python -m tftrain.predict --workdir=a --input=FILES --output=PATH",
        "  tensorboard --logdir=a",
        "/data/--name and a--output and --input.jpg and --name-1 cannot be read",
    ],
)
def test_commands_and_file_names_stay(message):
    assert advice.with_arguments(message) == message


def test_the_log_is_reworded_only_during_a_call_from_python(capsys):
    with advice.for_python():
        log.info("100%% of %s", "--overwrite")
    log.info("--overwrite")
    assert capsys.readouterr().out == "100% of overwrite=True\n--overwrite\n"


def test_the_errors_of_the_api_name_its_arguments(tmp_path):
    with pytest.raises(InputError, match=r"^inputs is .*, which does not exist"):
        api.predict(tmp_path, tmp_path / "absent")
    with pytest.raises(InputError, match=r"^format must be one of"):
        api.export(tmp_path, "pickle", tmp_path / "model")
