import base64
import html
import json
import os
import runpy
import socket
import subprocess
import sys
import threading

import pytest
import torch
from conftest import REAL_MODEL, SHARED, needs_shared, save_view, stock_tokens, touch, write_scenes
from fake_hub import Hub
from huggingface_hub import ModelCard, constants
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoModel, pipeline

from omnivorous_hf import InputError, OmnivorousDinov2Model, evaluate, import_official, probe, push_to_hub, train
from omnivorous_hf.model.modeling_omnivorous import load_model

FROM_THE_HUB = """
import sys; sys.modules["omnivorous_hf"] = None
import re, torch
from huggingface_hub import ModelCard
exec("\\n".join(re.findall("```python\\n(.*?)```", ModelCard.load("org/name").text, re.S)))
from transformers import AutoBackbone
patches = AutoBackbone.from_pretrained("org/name")(**inputs).feature_maps[-1]
assert torch.allclose(patches[0].mean((1, 2)), torch.tensor(vector), atol=1e-5)
torch.save((embedding, torch.tensor(vector)), "found.pt")
"""


@pytest.fixture
def hub(monkeypatch):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr("omnivorous_hf.hub.client.WAITS", (0, 0, 0, 0))
        monkeypatch.setenv("HF_TOKEN", "write")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()


def files_of(hub, kind="model"):
    return hub.repos[kind, "org/name"]["files"]


def test_a_cached_backbone_loads_with_no_network_and_no_retries(monkeypatch):
    expected = load_model(REAL_MODEL).layernorm.weight
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waited for the network"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        assert torch.equal(load_model(REAL_MODEL).layernorm.weight, expected)


def test_a_pushed_model_gives_the_same_outputs(omnivorous, hub, checkpoint, tmp_path):
    assert omnivorous("push", checkpoint, "org/name")[0] == 0
    assert hub.repos["model", "org/name"]["private"]
    expected = stock_tokens(checkpoint, [save_view(tmp_path / "depth.png", "depth", 0)], "depth")
    elsewhere = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    elsewhere |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_TOKEN": "read", "HF_HUB_DISABLE_TELEMETRY": "1"}
    subprocess.run([sys.executable, "-c", FROM_THE_HUB], cwd=tmp_path, env=elsewhere, check=True)
    torch.testing.assert_close(torch.load(tmp_path / "found.pt"), (expected[:, 0], expected[0, 1:].mean(0)))


def test_only_the_listed_files_go_up_with_no_path_and_names_stay_text(omnivorous, hub, tiny_model, tmp_path):
    name = "<img src=x> *a* [b](c)\n---\nlicense: mit {{ 7*7 }}|`"
    data = write_scenes(tmp_path / name, 4)
    out = touch(tmp_path / "out", "frame.png", "notes.py")
    arguments = ("--model", tiny_model, "--max-steps", 1, "--lora-rank", 2, "--push-to-hub", "org/name", "--public")
    assert omnivorous("train", "--data", data, "--output", out, *arguments)[0] == 0
    assert not hub.repos["model", "org/name"]["private"]
    touch(out, "training-state.safetensors", "widget/mine.png")
    evaluate(out, data, tmp_path / "report")
    listed = push_to_hub(out, "org/name", dry_run=True)
    push_to_hub(out, "org/name", public=True, report=tmp_path / "report")
    files = files_of(hub)
    assert {line.rpartition(" ")[2] for line in listed.splitlines()} == files.keys()
    assert {"adapter/adapter_model.safetensors", "handler.py", "widget/depth-output.png"} <= files.keys()
    assert not [name for name in files if any(word in name for word in ("frame", "notes", "mine", "state", "log"))]
    assert not [name for name, content in files.items() if str(tmp_path.parent).encode() in content]
    card = ModelCard(files["README.md"].decode())
    assert card.data.license == "unknown"
    shown = card.text.split("| Scenes |")[1].splitlines()[2]
    assert html.unescape(shown) == f"| {' '.join(name.split())} | 4 |"
    assert not set("<*[`{") & set(shown)
    assert any(
        result.dataset_name.startswith("<img") and result.metric_type == "r1" for result in card.data.eval_results
    )
    assert all(example["output"]["url"] in files and example["src"].startswith("http") for example in card.data.widget)


def test_a_private_push_does_not_go_into_a_public_repository(hub, checkpoint):
    hub.repos["model", "org/name"] = {"id": "org/name", "private": False, "files": {}}
    with pytest.raises(InputError, match="is public"):
        push_to_hub(checkpoint, "org/name")
    assert not files_of(hub)


@pytest.mark.parametrize(
    ("token", "faults", "cause"),
    [
        (None, [], "no token"),
        ("stale", [], "refused the token"),
        ("read", [], "no permission to write to org/name"),
        ("write", [("/commit", 429)] * 9, "rate limit"),
        ("write", [("/commit", None)] * 9, "connection to the Hub failed"),
    ],
)
def test_refusals_get_a_clear_error(omnivorous, hub, checkpoint, monkeypatch, token, faults, cause):
    monkeypatch.setattr("omnivorous_hf.hub.client.get_token", lambda: token)
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.faults = faults * 5
    status, text = omnivorous("push", checkpoint, "org/name")
    assert (status, cause in text.splitlines()[-1]) == (1, True)


def test_passing_faults_are_retried(hub, checkpoint):
    hub.faults = [("/create", 429), ("/blobs", None), ("/commit", None), ("/commit", 503)]
    OmnivorousDinov2Model.from_pretrained(checkpoint).push_to_hub("org/name")
    assert not hub.faults
    assert files_of(hub)["model.safetensors"] == (checkpoint / "model.safetensors").read_bytes()


def test_a_head_is_pushed_with_the_users_own_example(hub, checkpoint, frames, tmp_path):
    probe(checkpoint, "depth", frames, tmp_path, size=28, epochs=1)
    push_to_hub(tmp_path, "org/name", widget_data=frames)
    assert {"modeling_head.py", "widget/seg-output.png"} <= files_of(hub).keys()
    assert files_of(hub)["widget/rgb.png"] != (tmp_path / "widget/rgb.png").read_bytes()


def test_a_space_runs_from_its_own_files(hub, checkpoint, tmp_path):
    push_to_hub(checkpoint, "org/name", space=True)
    assert hub.repos["space", "org/name"]["private"]
    for name, content in files_of(hub, "space").items():
        touch(tmp_path, name).joinpath(name).write_bytes(content)
    code = "import gradio, omnivorous_hf as o; gradio.Blocks.launch = lambda *_, **__: print(o.__file__); import app"
    assert str(tmp_path) in subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)


def test_the_stock_pipeline_takes_photos(checkpoint, tmp_path):
    photo = save_view(tmp_path / "photo.png", "rgb", 0, size=224)
    found = pipeline("image-feature-extraction", model=str(checkpoint))(str(photo), return_tensors=True)
    torch.testing.assert_close(found, stock_tokens(checkpoint, [photo], "rgb"), atol=1e-4, rtol=0)


def test_the_endpoint_keeps_16_bits_and_opens_no_path(checkpoint, tmp_path):
    handler = runpy.run_path(checkpoint / "handler.py")["EndpointHandler"](str(checkpoint))
    depths = [save_view(tmp_path / f"{seed}.png", "depth", seed) for seed in range(7)]
    encoded = [base64.b64encode(path.read_bytes()).decode() for path in depths]
    found = handler({"inputs": encoded, "parameters": {"modality": "depth", "pooling": "cls"}})
    torch.testing.assert_close(torch.tensor(found), stock_tokens(checkpoint, depths, "depth")[:, 0])
    for inputs, cause in ((str(depths[0]), "base64"), (Image.open(depths[0]).convert("RGB"), "cut to 8 bits")):
        with pytest.raises(ValueError, match=cause):
            handler({"inputs": inputs, "parameters": {"modality": "depth"}})


@needs_shared
def test_the_imported_fixture_gives_the_authors_outputs(frames, tmp_path):
    import_official(SHARED / "data/official/weights.safetensors", tmp_path / "out")
    model, expected = (
        AutoModel.from_pretrained(tmp_path / "out"),
        load_file(SHARED / "data/official/expected.safetensors"),
    )
    for name in ("square", "wide"):
        tokens = model(expected[f"{name}.pixels"] / 127.5 - 1).last_hidden_state
        torch.testing.assert_close(tokens, expected[f"{name}.tokens"], atol=1e-4, rtol=0)
    assert json.loads((tmp_path / "out/preprocessor_config.json").read_text())["image_std"] == [0.5] * 3
    train(frames, tmp_path / "further", tmp_path / "out", max_steps=1)
    for folder in ("out", "further"):
        card = ModelCard.load(tmp_path / folder / "README.md")
        assert (card.data.license, "Kabra et al" in card.text.split("## Use")[0]) == ("cc-by-4.0", True)


def test_another_file_is_not_imported(tiny_model, tmp_path):
    with pytest.raises(InputError, match="lacks the tensor"):
        import_official(tiny_model / "model.safetensors", tmp_path / "out")
