import json
import re
import shutil
import subprocess
import sys

import pytest
import torch
from conftest import REAL_MODEL, TINY, save_view, write_scenes
from safetensors.torch import load_file, save_file
from transformers import AutoImageProcessor, AutoModel, Dinov2WithRegistersConfig, Dinov2WithRegistersModel, pipeline

from omnivorous_hf import InputError, OmnivorousDinov2Model, OmnivorousImageProcessor, Source, probe, train
from omnivorous_hf.heads.storage import load_head
from omnivorous_hf.model.modeling_omnivorous import load_model
from omnivorous_hf.model.provenance import warn_if_untrained

PIXELS = torch.randn(2, 3, 56, 84, generator=torch.manual_seed(0))

WITHOUT_THE_PACKAGE = """
import sys
for name in "omnivorous_hf datasets accelerate peft evaluate h5py tifffile imagecodecs OpenEXR netpbmfile".split():
    sys.modules[name] = None
import torch
{snippet}
ours = AutoModel.from_pretrained(checkpoint, trust_remote_code=True)
assert (type(model).__name__, type(ours).__name__) == ("Dinov2Model", "OmnivorousDinov2Model")
assert torch.equal(ours(**inputs).pooler_output, embedding)
assert torch.allclose(torch.tensor(vector), model(**inputs)[0][0, 1:].mean(0), atol=1e-5)
print([embedding.tolist(), frame.tolist()])
"""


@torch.no_grad()
def test_untrained_it_equals_the_stock_model_on_real_weights(tmp_path):
    expected = AutoModel.from_pretrained(REAL_MODEL)(PIXELS).last_hidden_state
    model = OmnivorousDinov2Model.from_pretrained(REAL_MODEL)
    hidden = model.trunk(PIXELS)
    model.prepare_training()
    model.save_pretrained(tmp_path)
    reloaded = AutoModel.from_pretrained(tmp_path)
    teacher = model.load_teacher()
    for tokens in (model(PIXELS)[0], model.adapter(hidden), teacher(PIXELS, hidden), reloaded(PIXELS)[0]):
        assert torch.equal(tokens, expected)
    assert model.frozen_blocks == 8
    assert teacher.trunk is None
    assert re.fullmatch("[0-9a-f]{40}", reloaded.config.omnivorous["teacher_revision"])


def test_the_teacher_adds_nothing_to_the_model(tiny_model):
    model = OmnivorousDinov2Model.from_pretrained(tiny_model)
    model.load_teacher()
    assert model.state_dict().keys() == AutoModel.from_pretrained(tiny_model).state_dict().keys()


def test_the_cards_snippet_runs_without_this_package(checkpoint):
    snippet = "\n".join(re.findall("```python\n(.*?)```", (checkpoint / "README.md").read_text(), re.S))
    command = [sys.executable, "-c", WITHOUT_THE_PACKAGE.format(snippet=snippet)]
    result = subprocess.run(command, cwd=checkpoint, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
    embedding, depth = map(torch.tensor, json.loads(result.stdout))
    expected = load_model(checkpoint)(**OmnivorousImageProcessor()(depth, "depth", return_tensors="pt")).pooler_output
    torch.testing.assert_close(embedding, expected)


def test_without_remote_code_the_stock_processor_takes_photos(checkpoint, tmp_path):
    photo = str(save_view(tmp_path / "photo.png", "rgb", 0, size=300))
    stock, ours = (AutoImageProcessor.from_pretrained(checkpoint, trust_remote_code=trust) for trust in (False, True))
    torch.testing.assert_close(*(p(photo, return_tensors="pt").pixel_values for p in (stock, ours)), atol=0.02, rtol=0)
    with pytest.raises((TypeError, ValueError), match="modality"):
        stock(images=[photo], modality="depth")


def test_missing_weights_are_an_error(tiny_model, tmp_path):
    weights = load_file(shutil.copytree(tiny_model, tmp_path / "model") / "model.safetensors")
    del weights["layernorm.weight"]
    save_file(weights, tmp_path / "model/model.safetensors")
    with pytest.raises(InputError, match=r"layernorm\.weight"):
        OmnivorousDinov2Model.from_pretrained(tmp_path / "model")


def test_a_newer_format_is_refused(checkpoint, tmp_path):
    config = shutil.copytree(checkpoint, tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(InputError, match="Upgrade"):
        load_model(config.parent)


@torch.no_grad()
def test_a_checkpoint_trained_further_keeps_the_original_teacher(checkpoint, tiny_model, frames, tmp_path):
    with torch.enable_grad():
        train(frames, tmp_path, checkpoint, max_steps=1, frozen_share=0.7)
    model = load_model(tmp_path)
    tokens = model.load_teacher()(PIXELS, model.trunk(PIXELS))
    assert torch.equal(tokens, AutoModel.from_pretrained(tiny_model)(PIXELS).last_hidden_state)


def test_registers_train_and_reload(frames, tmp_path):
    Dinov2WithRegistersModel(Dinov2WithRegistersConfig(**TINY, patch_size=14)).save_pretrained(tmp_path / "stock")
    train(frames, tmp_path / "out", tmp_path / "stock", max_steps=2)
    model, report = AutoModel.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert type(model) is Dinov2WithRegistersModel
    assert not report["missing_keys"]


def test_importing_the_model_pulls_in_no_training():
    code = "import sys; from omnivorous_hf import OmnivorousDinov2Model; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"omnivorous_hf.training", "datasets", "peft", "matplotlib"} & set(modules)


def warnings_for(model, caplog, *modalities):
    caplog.clear()
    for modality in modalities:
        warn_if_untrained(model, modality)
    return [record.getMessage() for record in caplog.records if record.name == "omnivorous_hf"]


def edit_entry(folder, without=(), **changes):
    config = json.loads((folder / "config.json").read_text())
    config["omnivorous"] = {key: value for key, value in config["omnivorous"].items() if key not in without} | changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_a_modality_that_was_never_trained_on_is_named_once(checkpoint, tiny_model, tmp_path, caplog):
    [warning] = warnings_for(load_model(tiny_model), caplog, "rgb", "depth", "depth")
    assert "not trained on depth, only on rgb" in warning
    older = edit_entry(shutil.copytree(checkpoint, tmp_path / "older"), ("modalities", "painted_maps"))
    for folder in (checkpoint, older):
        [warning] = warnings_for(load_model(folder), caplog, "rgb", "disparity", "mask", "normals", "normal")
        assert "not trained on normals, only on rgb, depth, seg" in warning
    train(write_scenes(tmp_path / "data", 4, ("rgb", "nocs")), tmp_path / "further", older, max_steps=1)
    assert load_model(tmp_path / "further").provenance["modalities"] == ["rgb", "depth", "seg", "nocs"]
    (older / "training.json").write_text("[" * 100_000)
    assert not warnings_for(load_model(older), caplog, "normals")


def test_the_pipeline_answers_for_a_new_modality_and_says_so(checkpoint, caplog):
    embed = pipeline("omnivorous-embedding", model=str(checkpoint), trust_remote_code=True)
    assert len(embed([torch.rand(30, 30)] * 2, modality="thermal")) == 2
    assert caplog.text.count("not trained on thermal") == 1


def test_a_head_takes_what_its_backbone_aligns_with_its_own_modality(checkpoint, tiny_model, frames, tmp_path, caplog):
    for backbone, fitted_on, new in ((checkpoint, "rgb", 1), (tiny_model, "rgb", 3), (tiny_model, "depth", 3)):
        data = Source(frames, modalities=[fitted_on, "seg"])
        probe(backbone, "segmentation", data, tmp_path, modality=fitted_on, size=28, epochs=1, overwrite=True)
        warnings = warnings_for(load_head(tmp_path), caplog, "rgb", "depth", "seg", "thermal")
        assert len(warnings) == new
        assert not [warning for warning in warnings if f"not trained on {fitted_on}" in warning]


def test_the_authors_weights_expect_painted_maps_until_trained_further(checkpoint, frames, tmp_path, caplog):
    ours = ("modalities", "painted_maps", "frozen_blocks", "teacher")
    folder = edit_entry(shutil.copytree(checkpoint, tmp_path / "imported"), ours, credit="The authors")
    model = load_model(folder)
    model.warn_if_untrained("depth", painted=True)
    assert model.expects_painted_maps and not caplog.records
    [warning] = warnings_for(model, caplog, "rgb", "depth", "depth")
    assert "painted" in warning
    probe(folder, "depth", frames, tmp_path / "head", size=28, epochs=1)
    assert warnings_for(load_head(tmp_path / "head"), caplog, "depth") == [warning]
    train(frames, tmp_path / "further", folder, max_steps=1)
    assert not load_model(tmp_path / "further").expects_painted_maps
    assert not load_model(edit_entry(tmp_path / "further", ["painted_maps"])).expects_painted_maps


@pytest.mark.parametrize(
    "entry",
    [
        pytest.param("[" * 100_000, id="unclosed"),
        pytest.param('{"a":' * 200 + "1" + "}" * 200, id="deep"),
        '"text"',
        '{"frozen_blocks": "two"}',
        '{"modalities": [[]]}',
        '{"pixel_statistics": {"image_mean": 3.0e400, "image_std": null, "size": "large"}}',
    ],
)
def test_a_damaged_config_gives_a_short_error(tiny_model, tmp_path, entry):
    config = shutil.copytree(tiny_model, tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace("{", f'{{"omnivorous": {entry},', 1))
    for load in (load_model, load_head):
        with pytest.raises(InputError, match=r"^.{20,300}$"):
            load(config.parent)
