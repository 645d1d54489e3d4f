import json
import re

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from transformers import AutoModel

from omnivorous_hf import OmnivorousImageProcessor, Retrieval, evaluate
from omnivorous_hf.evaluation.retrieval import ranks


def test_retrieval_figures_and_ties():
    gallery = [[1, 0], [1, 0], [0, 1], [-1, 0]]
    queries = [[1, 0], [0, 1], [0, 5], [-1, 0.1]]  # ranks 2, 4, 1 and 1
    figures = Retrieval().compute(predictions=queries, references=gallery)
    assert figures == {"r1": 50, "r5": 100, "map": 68.75, "median_rank": 1.5}


def test_ranks_of_a_large_gallery_equal_a_sort():
    queries, gallery = F.normalize(torch.randn(2, 1100, 64, generator=torch.manual_seed(0)).double(), dim=2)
    gallery = F.normalize(gallery + 0.4 * queries, dim=1)
    order = (queries @ gallery.T).argsort(descending=True).argsort()
    assert torch.equal(ranks(queries, gallery), order.diagonal() + 1)


@torch.no_grad()
def test_the_figures_equal_those_from_stock_models(checkpoint, tiny_model, frames):
    def tokens(model, modality):
        paths = sorted((frames / "test" / modality).iterdir())
        return AutoModel.from_pretrained(model)(**OmnivorousImageProcessor()(paths, modality, return_tensors="pt"))[0]

    figures = evaluate(checkpoint, frames)
    for name, model in (("student", checkpoint), ("teacher", tiny_model)):
        photos, depths = (F.normalize(tokens(model, modality)[:, 1:].mean(1)) for modality in ("rgb", "depth"))
        scores = (depths @ photos.T).numpy()
        pair = figures[name]["patch_mean"]["pairs"]["depth->rgb"]
        assert pair["r1"] == pytest.approx(100 * np.mean(scores.argmax(1) == np.arange(6)))
        assert pair["alignment"] == pytest.approx(np.diag(scores).mean(), abs=1e-5)
        assert pair["discernibility"] == pytest.approx(1 - scores[~np.eye(6, dtype=bool)].mean(), abs=1e-5)
    kept = F.cosine_similarity(tokens(checkpoint, "rgb"), tokens(tiny_model, "rgb"), dim=-1)
    expected = {"cls": kept[:, 0].mean().item(), "patch": kept[:, 1:].mean().item()}
    assert figures["fidelity"] == pytest.approx(expected, abs=1e-6)


def test_the_report_is_self_contained_and_names_stay_text(omnivorous, checkpoint, frames, tmp_path):
    (tmp_path / "<script>").symlink_to(frames)
    arguments = ("evaluate", checkpoint, "--data", tmp_path / "<script>", "--output", tmp_path / "report")
    assert omnivorous(*arguments)[0] == 0
    page = (tmp_path / "report/report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert json.loads((tmp_path / "report/report.json").read_text())["scenes"] == 6
    assert "already holds a report" in omnivorous(*arguments)[1]
