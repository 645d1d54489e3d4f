import dataclasses
import re
from pathlib import Path

import pytest
from conftest import save_view

from omnivorous_hf import Recipe
from omnivorous_hf.model.modalities import MODALITIES

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile("```python\n(.*?)```", re.S)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if EXAMPLE.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, checkpoint, tiny_model, frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(MODALITIES, "sonar", MODALITIES["depth"])  # so that the example's own entry is removed again
    Path("OUT").symlink_to(checkpoint)
    Path("DATA").symlink_to(frames)
    save_view(tmp_path / "depth.png", "depth", 0)
    save_view(tmp_path / "photo.jpg", "rgb", 0)
    code = "\n".join(EXAMPLE.findall(page.read_text()))
    exec(code.replace("facebook/dinov2-small", str(tiny_model)).replace("max_seconds=60", "max_steps=1"), {})


def test_every_recipe_setting_is_documented():
    page = (ROOT / "docs/training.md").read_text()
    assert [field.name for field in dataclasses.fields(Recipe) if f"`{field.name}`" not in page] == []
