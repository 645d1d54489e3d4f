import dataclasses
import re
import shlex
from pathlib import Path

import pytest
from conftest import save_view

from omnivorous_hf import Recipe
from omnivorous_hf.cli import build_parser
from omnivorous_hf.model.modalities import MODALITIES

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile("```python\n(.*?)```", re.S)
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in MANUAL if EXAMPLE.search(page.read_text())]
COMMAND_LINES = [line for page in MANUAL for line in re.findall("^omnivorous .*", page.read_text(), re.M)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, checkpoint, tiny_model, frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(MODALITIES, "sonar", MODALITIES["depth"])  # so that the example's own entry is removed again
    Path("OUT").symlink_to(checkpoint)
    Path("ready").symlink_to(checkpoint)
    save_view(tmp_path / "sample/depth.png", "depth", 0)
    Path("DATA").symlink_to(frames)
    save_view(tmp_path / "depth.png", "depth", 0)
    save_view(tmp_path / "photo.jpg", "rgb", 0)
    code = "\n".join(EXAMPLE.findall(page.read_text()))
    exec(code.replace("facebook/dinov2-small", str(tiny_model)).replace("max_seconds=60", "max_steps=1"), {})


def test_every_recipe_setting_is_documented():
    page = (ROOT / "docs/training.md").read_text()
    assert [field.name for field in dataclasses.fields(Recipe) if f"`{field.name}`" not in page] == []


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_the_commands_of_the_manual_parse(line):
    assert build_parser().parse_known_args(shlex.split(line, comments=True)[1:])[1] == []


@pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        titles = re.findall("^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
