"""The manual names only what exists, and its generated pages are current."""

import re

import api_docs
import config_docs
import pytest

from tests.configs import ROOT
from tftrain.config.recipes import shipped_recipes
from tftrain.config.task_spec import keys_of
from tftrain.tasks import BUILT_IN_TASKS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
KEYS = {name for task in BUILT_IN_TASKS for name in keys_of(task)}
FILE_SUFFIXES = (".txt", ".csv", ".tsv", ".safetensors", ".py", ".keras")
KERAS_METHODS = {"model.fit", "model.predict"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """Returns the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("tool", [api_docs, config_docs])
def test_a_generated_page_is_current(tool):
    assert tool.PAGE.read_text() == tool.current_page(), f"run {tool.__file__}"


@each_page
def test_its_keys_exist(page):
    sections = "|".join({key.partition(".")[0] for key in KEYS if "." in key})
    named = re.findall(rf"(?:`|--config\.)((?:{sections})\.[a-z_0-9]+)[`=]", page.read_text())
    assert {name for name in named if not name.endswith(FILE_SUFFIXES)} <= KEYS | KERAS_METHODS


@each_page
def test_its_recipes_exist(page):
    tasks = "|".join(BUILT_IN_TASKS)
    named = re.findall(rf"(?:`|--config=)((?:{tasks})/\w+)", page.read_text())
    assert set(named) <= set(shipped_recipes())


@each_page
def test_its_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\(([\w/.]*)(?:#([^)]*))?\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@each_page
def test_the_source_files_that_it_names_exist(page):
    for name in re.findall(r"(?<![\w/])[a-z_]+(?:/[a-z_0-9]+)+\.py\b", page.read_text()):
        if "/waves/" in name:  # The task that the reader of extending.md is to write.
            continue
        assert (ROOT / name).exists() or (ROOT / "tftrain" / name).exists(), name


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
