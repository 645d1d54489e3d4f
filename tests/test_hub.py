import base64
import html
import json
import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from conftest import REAL_MODEL, SHARED, needs_shared, save_view, stock_tokens, touch, write_scenes
from fake_hub import Hub, commit_id
from huggingface_hub import HfApi, ModelCard, constants
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoImageProcessor, AutoModel, AutoModelForDepthEstimation, pipeline

from omnivorous_hf import (
    InputError,
    OmnivorousDinov2Model,
    Source,
    embed,
    evaluate,
    import_official,
    probe,
    push_to_hub,
    search,
    train,
)
from omnivorous_hf.heads.storage import load_head
from omnivorous_hf.matching.refiner.storage import SHIPPED as REFINER
from omnivorous_hf.model.modeling_omnivorous import load_model
from omnivorous_hf.utils.digests import weights_digest

FROM_THE_HUB = """
import sys; sys.modules["omnivorous_hf"] = None
import re, torch
from huggingface_hub import ModelCard
exec("\\n".join(re.findall("```python\\n(.*?)```", ModelCard.load("org/name").text, re.S)))
from transformers import AutoBackbone
patches = AutoBackbone.from_pretrained("org/name")(**inputs).feature_maps[-1]
assert torch.allclose(patches[0].mean((1, 2)), torch.tensor(vector), atol=1e-5)
torch.save((embedding, torch.tensor(vector), torch.tensor(frame)), "found.pt")
AutoModel.from_pretrained("org/name", trust_remote_code=True).push_to_hub("org/again")
"""
ROOT = Path(__file__).parents[1]
PIXELS = torch.randn(1, 3, 28, 28, generator=torch.manual_seed(0))
SNIPPET = re.compile("```python\n(.*?)```", re.S)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("transformers.utils.hub._hf_api", HfApi(server.url))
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
    elsewhere = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    elsewhere |= {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path),
        "HF_TOKEN": "write",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    elsewhere |= {"HF_HUB_DISABLE_XET": "1"}
    subprocess.run([sys.executable, "-c", FROM_THE_HUB], cwd=tmp_path, env=elsewhere, check=True)
    *found, frame = torch.load(tmp_path / "found.pt")
    expected = stock_tokens(checkpoint, [frame], "depth")
    torch.testing.assert_close(found, [expected[:, 0], expected[0, 1:].mean(0)])
    again = hub.repos["model", "org/again"]
    assert again["private"] and {"preprocessor_config.json", "pipeline_omnivorous.py"} <= again["files"].keys()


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
    assert not [name for name in files if any(word in name for word in ("frame.png", "notes", "mine", "state", "log"))]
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
        ("write", [("/commit", 429, {"RateLimit": '"api";r=0;t=3000'})], "Push again in 3001 s"),
        ("write", [("/batch", 403, {"X_Error_Message": "Private storage limit reached"})], "storage limit reached"),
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


def test_the_wait_that_the_hub_asks_for_is_kept(hub, checkpoint, monkeypatch):
    monkeypatch.setattr("time.sleep", (waits := []).append)
    hub.faults = [
        ("/create", 429, {"RateLimit": '"api";r=0;t=300', "RateLimit_Policy": '"fixed window";"api";q=500;w=300'}),
        ("/create", 503, {"RateLimit": '"api";r=499;t=200', "Retry_After": 7}),
    ]
    push_to_hub(checkpoint, "org/name")
    assert waits == [301, 7]


def test_a_rejected_card_gives_the_hubs_reason_at_once(hub, checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it tried again"))
    card = shutil.copytree(checkpoint, tmp_path / "model") / "README.md"
    card.write_text(card.read_text().replace("license: unknown", "license: ours"))
    with pytest.raises(InputError, match=r'rejected the card: "license" must be one of \[apache-2.0.*README.md'):
        push_to_hub(card.parent, "org/name")


@pytest.mark.parametrize("place", ["_commit_api.UploadInfo.from_path", "_commit_api.lfs_upload"])
def test_a_local_error_is_not_the_hubs(hub, checkpoint, monkeypatch, place):
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it tried again"))
    monkeypatch.setattr(f"huggingface_hub.{place}", lambda *_, **__: (checkpoint / "gone").read_bytes())
    with pytest.raises(InputError, match=r"No such file.*gone") as raised:
        push_to_hub(checkpoint, "org/name")
    assert "Hub" not in str(raised.value)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
DAMAGED = {
    "deep YAML": ("README.md", f"---\na: {'[' * 5000}{']' * 5000}\n---\n".encode(), "nested too deeply"),
    "aliases": ("README.md", f"---\n{ALIASES}---\n".encode(), "too long"),
    "no YAML": ("README.md", b"---\na: b: [\n---\n", "damaged"),
    "widget": ("README.md", b"---\nwidget: 3\n---\n", "damaged"),
    "Latin-1": ("README.md", "Caméra".encode("latin-1"), "Save it as UTF-8"),
    "UTF-16": ("README.md", "Caméra".encode("utf-16"), "Save it as UTF-8"),
    "deep config": ("config.json", b"[" * 100_000, "nested too deeply"),
    "list as config": ("config.json", b"[]", "holds no settings"),
    "deep report": ("report.json", b'{"student":' * 100_000, "nested too deeply"),
    "cut report": ("report.json", b'{"student": {}}', "damaged"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_a_damaged_file_gives_a_short_error(checkpoint, tmp_path, case):
    name, content, cause = DAMAGED[case]
    (shutil.copytree(checkpoint, tmp_path / "model") / name).write_bytes(content)
    with pytest.raises(InputError, match=cause) as raised:
        push_to_hub(
            tmp_path / "model", "org/name", report=tmp_path / "model" if "report" in case else None, dry_run=True
        )
    assert str(tmp_path / "model") in str(raised.value) and len(str(raised.value)) < 400


def test_a_card_from_a_windows_editor_is_pushed_as_written(hub, checkpoint, tmp_path):
    card = shutil.copytree(checkpoint, tmp_path / "model") / "README.md"
    card.write_text(card.read_text() + "\nCaméra 熱\n", encoding="utf-8-sig", newline="\r\n")
    push_to_hub(card.parent, "org/name")
    pushed = ModelCard(files_of(hub)["README.md"].decode())
    assert pushed.text.endswith("Caméra 熱\n") and 'checkpoint = "org/name"' in pushed.text and pushed.data.tags


def test_a_revision_is_picked_for_a_model_its_teacher_an_index_and_a_head(
    hub, tiny_model, checkpoint, frames, tmp_path
):
    probe(checkpoint, "depth", frames, tmp_path / "head", size=28, epochs=1)
    stock, trained, head = (
        {path.name: path.read_bytes() for path in folder.glob("*.*")}
        for folder in (tiny_model, checkpoint, tmp_path / "head")
    )
    revisions = {"v1": stock, "refs/pr/2": head}
    hub.repos["model", "org/name"] = {"id": "org/name", "private": True, "files": trained, "revisions": revisions}
    for name, folder in (("@v1", tiny_model), (f"@{commit_id(stock)}", tiny_model), ("", checkpoint)):
        assert torch.equal(load_model(f"org/name{name}").tokens(PIXELS), AutoModel.from_pretrained(folder)(PIXELS)[0])
        assert weights_digest(f"org/name{name}") == weights_digest(folder)
    assert load_head("org/name@refs/pr/2").processor.size == {"shortest_edge": 28}
    train(frames, tmp_path / "out@1", "org/name", teacher="org/name@v1", max_steps=1)
    assert load_model(tmp_path / "out@1").provenance["teacher_revision"] == commit_id(stock)
    index = embed("org/name@v1", frames / "test/rgb", tmp_path / "index.safetensors", "rgb")
    revisions |= {"v1": trained, "old": stock}
    assert search(tmp_path / "index.safetensors", index.rows[0].path, "rgb")[0].score == pytest.approx(1, abs=1e-4)
    with pytest.raises(InputError, match="v9 is not a valid git identifier"):
        load_model("org/name@v9")


def test_a_model_or_head_that_transformers_pushes_is_private_and_loads_with_its_processor(
    hub, checkpoint, frames, tmp_path
):
    probe(checkpoint, "depth", frames, tmp_path / "head", size=28, epochs=1)
    head = AutoModelForDepthEstimation.from_pretrained(tmp_path / "head", trust_remote_code=True)
    encoder = OmnivorousDinov2Model.from_pretrained(checkpoint)
    head.push_to_hub("org/head")
    encoder.save_pretrained(tmp_path / "saved", push_to_hub=True, repo_id="org/encoder", commit_message="Tuned")
    push_to_hub(tmp_path / "saved", "org/folder")
    for name, side in (("org/head", 28), ("org/encoder", 224), ("org/folder", 224)):
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=True)
        assert processor(torch.rand(30, 30), "depth").pixel_values.shape == (1, 3, side, side)
        repo = hub.repos["model", name]
        assert repo["private"] and not [
            file for file in repo["files"].values() if str(tmp_path.parent).encode() in file
        ]
    assert encoder.provenance["teacher"]


def test_a_space_runs_on_the_mounted_model_and_holds_no_token(hub, tiny_model, frames, tmp_path, monkeypatch):
    stock = {path.name: path.read_bytes() for path in tiny_model.iterdir()}
    hub.repos["model", "org/teacher"] = {"id": "org/teacher", "private": True, "files": stock}
    train(frames, tmp_path / "out", "org/teacher", max_steps=1)
    monkeypatch.setattr("fake_hub.SPACE_BYTES", REFINER.stat().st_size)  # its only weights
    push_to_hub(tmp_path / "out", "org/name", space=True)
    space, own = hub.repos["space", "org/name"], {"type": "bucket", "source": "org/mine", "mountPath": "/data"}
    space["volumes"].append(own)
    hub.is_paid = False  # a Space that exists still takes commits
    push_to_hub(tmp_path / "out", "org/name", space=True)
    assert space["private"] and own in space["volumes"] and len(space["volumes"]) == 3
    assert f"python_version: '{(ROOT / '.python-version').read_text().strip()}'" in space["files"]["README.md"].decode()
    files = dict(space["files"])
    for volume in space["volumes"][1:]:
        repo = hub.repos["model", volume["source"]]
        assert volume["revision"] == commit_id(repo["files"])
        files |= {f".{volume['mountPath']}/{name}": content for name, content in repo["files"].items()}
    files["app.py"] = files["app.py"].replace(b"'/", b"'./")
    for name, content in files.items():
        touch(tmp_path / "space", name).joinpath(name).write_bytes(content)
    code = """import gradio, omnivorous_hf.data.sources.generated.sample as s
s.ROOMS = s.STREETS = 1
def launch(app, **_): print(s.__file__, *(tab.label for tab in app.blocks.values() if isinstance(tab, gradio.Tab)))
gradio.Blocks.launch = launch
import app"""
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_TOKEN": ""}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "space", env=offline, text=True)
    assert str(tmp_path) in printed and "Compare Match Search Heads" in printed


def test_a_heads_card_takes_its_report(hub, checkpoint, frames, tmp_path):
    probe(checkpoint, "segmentation", frames, tmp_path / "head", size=28, epochs=1)
    metrics = evaluate(tmp_path / "head", frames, tmp_path / "report", modality="depth")
    push_to_hub(tmp_path / "head", "org/name", report=tmp_path / "report")
    results = ModelCard(files_of(hub)["README.md"].decode()).data.eval_results
    [miou] = [one for one in results if one.metric_type == "miou" and one.dataset_name.endswith("scenes, depth")]
    assert miou.metric_value == round(metrics["miou"], 4)
    with pytest.raises(InputError, match="no metrics of such a model"):
        push_to_hub(checkpoint, "org/name", report=tmp_path / "report")


def test_a_space_that_needs_payment_leaves_the_model_pushed(hub, checkpoint):
    hub.is_paid = False
    with pytest.raises(InputError, match=r"model is at http.*org/name, but.*paid plan.*PRO subscription"):
        push_to_hub(checkpoint, "org/name", space=True)
    assert "model.safetensors" in files_of(hub)


def test_a_space_is_no_more_public_than_its_model(hub, checkpoint):
    hub.repos["model", "org/name"] = {"id": "org/name", "private": True, "files": {}}
    push_to_hub(checkpoint, "org/name", space=True, public=True)
    assert hub.repos["space", "org/name"]["private"]


@pytest.mark.parametrize("task", [None, "segmentation"])
def test_a_card_runs_as_printed_and_names_only_what_was_trained(hub, tiny_model, frames, tmp_path, monkeypatch, task):
    shutil.copytree(frames / "train/depth", write_scenes(tmp_path / "pairs", 8, ["rgb"]) / "thermal")
    train(tmp_path / "pairs", folder := tmp_path / "out", tiny_model, max_steps=1)
    if task:
        probe(
            tmp_path / "out",
            task,
            Source(frames, modalities=["rgb", "seg"]),
            folder := tmp_path / "head",
            size=28,
            epochs=1,
        )
    push_to_hub(folder, "org/name")
    for place, card in ((folder, (folder / "README.md").read_text()), (tmp_path, files_of(hub)["README.md"].decode())):
        monkeypatch.chdir(place)
        for snippet in SNIPPET.findall(card):
            exec(snippet, {})
        assert set(re.findall(r'modality="(\w+)"', card)) == {"thermal"}
        assert not re.search(r"\b(depth|seg|image-feature-extraction)\b", card, re.I)
        data = ModelCard(card).data
        assert data.pipeline_tag == "other" and all("generated" in example["example_title"] for example in data.widget)
        assert not [result for result in data.eval_results or () if "generated" in result.dataset_name]


def test_the_stock_pipeline_takes_photos(checkpoint, tmp_path):
    photo = save_view(tmp_path / "photo.png", "rgb", 0, size=224)
    found = pipeline("image-feature-extraction", model=str(checkpoint))(str(photo), return_tensors=True)
    torch.testing.assert_close(found, stock_tokens(checkpoint, [photo], "rgb"), atol=1e-4, rtol=0)


def test_the_endpoint_keeps_16_bits_and_opens_no_path(checkpoint, tmp_path):
    handler = runpy.run_path(checkpoint / "handler.py")["EndpointHandler"](str(checkpoint))
    assert not re.search("^(transformers|torch)", (checkpoint / "requirements.txt").read_text(), re.M)
    depths = [save_view(tmp_path / f"{seed}.png", "depth", seed) for seed in range(7)]
    encoded = [base64.b64encode(path.read_bytes()).decode() for path in depths]
    found = handler({"inputs": encoded, "parameters": {"modality": "depth", "pooling": "cls"}})
    torch.testing.assert_close(torch.tensor(found), stock_tokens(checkpoint, depths, "depth")[:, 0])
    for inputs, cause in ((str(depths[0]), "base64"), (Image.open(depths[0]).convert("RGB"), "cut to 8 bits")):
        with pytest.raises(ValueError, match=cause):
            handler({"inputs": inputs, "parameters": {"modality": "depth"}})


@needs_shared
def test_the_imported_fixture_gives_the_authors_outputs(frames, tmp_path, monkeypatch):
    import_official(SHARED / "data/official/weights.safetensors", tmp_path / "out")
    model, expected = (
        AutoModel.from_pretrained(tmp_path / "out"),
        load_file(SHARED / "data/official/expected.safetensors"),
    )
    for name in ("square", "wide"):
        tokens = model(expected[f"{name}.pixels"] / 127.5 - 1).last_hidden_state
        torch.testing.assert_close(tokens, expected[f"{name}.tokens"], atol=1e-4, rtol=0)
    assert json.loads((tmp_path / "out/preprocessor_config.json").read_text())["image_std"] == [0.5] * 3
    monkeypatch.chdir(tmp_path / "out")
    [snippet] = SNIPPET.findall(Path("README.md").read_text())
    exec(snippet, {})
    assert "photos=" in snippet and load_model(".").expects_painted_maps
    red, _, blue = Image.open("widget/depth.png").split()
    assert red != blue
    train(frames, tmp_path / "further", tmp_path / "out", max_steps=1)
    for folder in ("out", "further"):
        card = ModelCard.load(tmp_path / folder / "README.md")
        assert (card.data.license, "Kabra et al" in card.text.split("## Use")[0]) == ("cc-by-4.0", True)


def test_another_file_is_not_imported(tiny_model, tmp_path):
    with pytest.raises(InputError, match="lacks the tensor"):
        import_official(tiny_model / "model.safetensors", tmp_path / "out")
