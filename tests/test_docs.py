import re

import config_docs

from tests.helpers import ROOT, column, train
from tftrain.config.loading import shipped_recipes

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def test_the_table_of_keys_is_current():
    assert config_docs.PAGE.read_text() == config_docs.current_page(), "run tools/config_docs.py"


def test_pages_name_only_keys_recipes_and_pages_that_exist():
    keys = {key.name for section in config_docs.SECTIONS.values() for key in section}
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    for page in PAGES:
        text = page.read_text()
        named = set(re.findall(rf"(?:`|--config\.)((?:{sections})\.[a-z_0-9]+)[`=]", text))
        assert {
            name for name in named if not name.endswith((".txt", ".csv", ".tsv", ".safetensors"))
        } <= keys, page
        assert set(re.findall(r"(?:`|--config=)((?:video|image|reid)/\w+)", text)) <= set(
            shipped_recipes()
        ), page
        assert all(
            (page.parent / link).exists() for link in re.findall(r"\]\(([\w/.]+)[#)]", text)
        ), page


def test_the_task_in_the_manual_trains_on_two_replicas(tmp_path, monkeypatch):
    text = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own_task.md").read_text(), re.DOTALL)[0]
    (tmp_path / "rings.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    run = train(tmp_path / "run", recipe=tmp_path / "rings.py", devices=2)
    assert column(run, "accuracy", "eval")[-1] > 0.9
