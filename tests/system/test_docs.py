import re
import shlex
import shutil

import config_docs

from tests.configs import ROOT
from tests.helpers import assert_same_state, column, command, exit_status, process, state, train
from tftrain.config.recipes import shipped_recipes
from tftrain.tasks.video.synthetic import write_moving_shapes

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def test_the_table_of_keys_is_current():
    assert config_docs.PAGE.read_text() == config_docs.current_page(), "run tools/config_docs.py"


def test_pages_name_only_keys_recipes_and_pages_that_exist():
    keys = {key.name for section in config_docs.sections().values() for key in section}
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    for page in PAGES:
        text = page.read_text()
        named = set(re.findall(rf"(?:`|--config\.)((?:{sections})\.[a-z_0-9]+)[`=]", text))
        assert {
            name for name in named if not name.endswith((".txt", ".csv", ".tsv", ".safetensors"))
        } <= keys, page
        assert set(
            re.findall(r"(?:`|--config=)((?:video|action|image|reid|lidar|points)/\w+)", text)
        ) <= set(shipped_recipes()), page
        assert all(
            (page.parent / link).exists() for link in re.findall(r"\]\(([\w/.]+)[#)]", text)
        ), page


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_task_in_the_manual_trains_on_two_replicas_with_resume_and_the_daemon(
    tmp_path, monkeypatch
):
    (recipe := tmp_path / "rings.py").write_text(blocks("docs/own_task.md", "python")[0])
    monkeypatch.syspath_prepend(tmp_path)
    keys = {"eval__every": 0, "checkpoint__every": 100, "train__deterministic": True}
    run = train(tmp_path / "run", recipe=recipe, devices=2, **keys)
    unbroken = state(run)
    shutil.rmtree(run / "checkpoints/00000200")  # As if it had been killed before that.
    with process("evaluate", run, "--watch", "--poll_seconds=0.1") as daemon:
        train(run, recipe=recipe, devices=2, **keys)
        assert exit_status(daemon) == 0
    assert_same_state(state(run), unbroken)
    assert column(run, "step", "eval") == [100, 200] and column(run, "accuracy", "eval")[1] > 0.9


def test_the_readmes_commands_run(tmp_path, monkeypatch):
    """In this process and at a tiny size, with a folder of videos for the user's."""
    monkeypatch.chdir(tmp_path)
    write_moving_shapes(tmp_path / "MY_VIDEOS", counts=(2, 1))
    (tmp_path / "NEW_VIDEOS").symlink_to(tmp_path / "MY_VIDEOS/val")
    lines = [shlex.split(x, comments=True) for x in blocks("README.md", "sh")[1].splitlines()]
    ours = [words[1:] for words in lines if words[0] == "tftrain"]
    assert [words[0] for words in ours] == ["check", "train", "evaluate", "predict", "export"]
    for name, *flags in ours:
        small = {"model__width": 2, "train__steps": 2} if name in ("check", "train") else {}
        assert not command(name, "", *flags, **small)
    exec(blocks("docs/export.md", "python")[0])
    assert len((tmp_path / "answers.csv").read_text().splitlines()) == 1 + 4 * 4
