import re
from itertools import product

import numpy as np
import pytest
import torch
from conftest import REAL_MODEL, TINY, save_view, stock_tokens
from PIL import ExifTags, Image
from torch.nn import functional as F
from transformers import AutoModel, Dinov2Config, Dinov2WithRegistersConfig

from omnivorous_hf import Encoder, InputError, OmnivorousImageProcessor, Predictor, export, load_scenes, probe
from omnivorous_hf.data.previews import usable_pictures
from omnivorous_hf.exporting.quantizing import quantize
from omnivorous_hf.exporting.runtimes import FILE_NAMES, open_export
from omnivorous_hf.model.attention import attend
from omnivorous_hf.model.int8 import Int8Linear, smooth_quant
from omnivorous_hf.model.modeling_omnivorous import OmnivorousDinov2Model, load_model
from omnivorous_hf.model.precision import has_int8, has_vnni

needs_int8 = pytest.mark.skipif(not has_int8(torch.device("cpu")), reason="not an x86 CPU")


@needs_int8
@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_an_int8_layer_bears_large_channels_and_tokens(seed):
    torch.manual_seed(seed)
    layer, inputs = torch.nn.Linear(256, 64), torch.randn(2, 50, 256)
    inputs[..., 7] += 300
    fast = Int8Linear(layer, inputs[:1])
    inputs[1, 3] *= 1000
    assert ((fast(inputs) - layer(inputs)).norm(dim=2) / layer(inputs).norm(dim=2)).max() < 0.05
    torch.testing.assert_close(fast(inputs)[1, :3], fast(inputs[1:, :3])[0])


@pytest.mark.parametrize("seed", range(4))
@torch.no_grad()
def test_int8_weights_use_their_range_and_cannot_overflow_a_cpu_without_vnni(seed):
    torch.manual_seed(seed)
    exact = torch.nn.Linear(64, 500)
    layer = smooth_quant(exact, [exact], torch.randn(64), torch.rand(64), moved=seed / 3, floor=0.1)
    pairs = layer.weight.long().view(500, 32, 2)
    corners = torch.tensor([[255, 0, 255], [0, 255, 255]])
    largest = (pairs @ corners).abs().amax((1, 2))
    assert largest.min() > 32_000 and largest.max() <= 32_767


@torch.no_grad()
def test_static_int8_takes_a_real_models_first_block_too_and_keeps_unseen_masks():
    model = load_model(REAL_MODEL)
    scenes = list(usable_pictures(load_scenes(None), 8, 224, torch.device("cpu")))
    pixels = model.processor.standardize(torch.stack([scene[name] for scene in scenes for name in ("rgb", "seg")]))
    seen, unseen = pixels[:14], pixels[14:]
    exact = model(unseen).last_hidden_state
    assert quantize(model, seen) >= 71 / 72
    assert F.cosine_similarity(model(unseen).last_hidden_state, exact, dim=-1).mean(1).min() > 0.99


@pytest.mark.parametrize("swiglu", [False, True])
@torch.no_grad()
def test_static_int8_folds_biases_and_signed_layer_scales(swiglu):
    torch.manual_seed(0)
    model = OmnivorousDinov2Model(Dinov2Config(**TINY, use_swiglu_ffn=swiglu)).eval()
    for weight in model.encoder.parameters():
        weight.normal_(0, 0.5 if weight.ndim == 1 else 0.2)
    pixels = torch.randn(8, 3, 56, 56)
    exact = model(pixels).last_hidden_state
    assert quantize(model, pixels) == 1
    assert F.cosine_similarity(model(pixels).last_hidden_state, exact, dim=-1).min() > 0.998


@pytest.mark.parametrize("precision", [pytest.param("int8", marks=needs_int8), "bfloat16"])
def test_a_low_precision_keeps_a_real_models_features(tmp_path, precision):
    size = 224 if precision == "int8" else 56  # bfloat16 may be emulated, and slow
    fast, exact = (Encoder(REAL_MODEL, precision=choice, size=size) for choice in (precision, "float32"))
    assert sum(isinstance(module, torch.nn.Linear) for module in fast.model.modules()) <= 18
    for modality in ("rgb", "depth"):
        files = [save_view(tmp_path / f"{modality}.png", modality, 0, size=224)]
        assert 0.995 < (fast(files, modality) * exact(files, modality)).sum() < 1 - 1e-6


@pytest.mark.skipif(not has_vnni(torch.device("cpu")), reason="no VNNI")
def test_a_long_job_in_8_bits_keeps_pictures_unlike_those_that_it_began_with(tmp_path, monkeypatch):
    files = [save_view(tmp_path / f"{seed}.png", "rgb", seed, size=112) for seed in range(3)]
    images = [*[np.full((112, 112, 3), 9, np.uint8)] * 3, *files]
    monkeypatch.setattr("omnivorous_hf.model.precision.CPU_BATCH_TOKENS", 3 * 64)
    encoder = Encoder(REAL_MODEL, size=112)
    short = encoder(files)
    monkeypatch.setattr("omnivorous_hf.utils.fused_int8.PATCHES_THAT_REPAY", 6 * 64)
    assert (encoder(images)[3:] * short).sum(1).min() > 0.997
    # These flat, small scenes bear 8 bits worse than photos do, and would be left in 16.
    monkeypatch.setattr("omnivorous_hf.utils.fused_int8.MIN_COSINE", 0.98)
    cosines = (encoder(files * 2)[3:] * short).sum(1)
    assert cosines.min() > 0.99 and cosines.max() < 1 - 1e-5


def test_unfused_attention_has_the_outputs_and_gradients_of_torchs():
    query, key, value = inputs = torch.randn(3, 2, 4, 37, 16, generator=torch.manual_seed(0)).requires_grad_()
    ours = attend(None, *inputs.bfloat16(), None, scaling=0.25)[0].float().transpose(1, 2)
    theirs = F.scaled_dot_product_attention(query, key, value)
    torch.testing.assert_close(ours, theirs, atol=0.03, rtol=0)
    slopes = [torch.autograd.grad(outputs.square().sum(), inputs)[0].flatten() for outputs in (ours, theirs)]
    assert F.cosine_similarity(*slopes, dim=0) > 0.9999


@pytest.mark.parametrize(
    ("format", "int8", "vnni"), [*product(FILE_NAMES, (False, True), [True]), ("openvino", True, False)]
)
def test_an_export_gives_the_models_outputs_for_any_batch(frames, tmp_path, monkeypatch, format, int8, vnni):
    monkeypatch.setattr("omnivorous_hf.exporting.run.has_vnni", lambda _: vnni)
    AutoModel.from_config(Dinov2WithRegistersConfig(**TINY, patch_size=14)).save_pretrained(tmp_path / "model")
    record = export(tmp_path / "model", tmp_path / "out", format, int8=int8, data=frames)
    assert record["int8_share"] == int8
    assert int8 == bool(re.search(b"QuantizeLinear|FakeQuantize", (tmp_path / "out" / FILE_NAMES[format]).read_bytes()))
    run = open_export(tmp_path / "out" / FILE_NAMES[format])
    for count in (1, 5):
        files = sorted((frames / "test/depth").iterdir())[:count]
        tokens = stock_tokens(tmp_path / "model", files, "depth")
        found = run(OmnivorousImageProcessor()(files, "depth", return_tensors="np").pixel_values)
        for ours, theirs in zip(found, (tokens, tokens[:, 0], tokens[:, 5:].mean(1)), strict=True):
            assert F.cosine_similarity(torch.from_numpy(ours), theirs, dim=-1).min() > (0.99 if int8 else 0.9999)
    assert not [path for path in (tmp_path / "out").glob("model*") if b"site-packages" in path.read_bytes()]


def test_an_export_that_fails_its_check_is_not_written(tiny_model, frames, tmp_path, monkeypatch):
    monkeypatch.setattr("omnivorous_hf.exporting.graphs.Graph.write", lambda *_, like: None)
    monkeypatch.setattr("omnivorous_hf.exporting.run.open_export", lambda _: lambda _: [np.ones(32, np.float32)] * 3)
    with pytest.raises(InputError, match="was not written"):
        export(tiny_model, tmp_path / "out", data=frames / "test/depth", modality="depth")
    assert not list(tmp_path.iterdir())


def test_a_large_jpeg_read_small_gives_nearly_the_same_picture_and_its_full_size(tmp_path):
    exif, processor = Image.Exif(), OmnivorousImageProcessor()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(save_view(tmp_path / "a.png", "rgb", 0, size=224)).resize((2500, 1900)).save(
        tmp_path / "a.jpg", exif=exif
    )
    picture, size = processor.quick_picture(tmp_path / "a.jpg", "rgb", None)
    assert size == (2500, 1900)
    assert 0 < (processor.standardize(picture) - processor([tmp_path / "a.jpg"]).pixel_values[0]).abs().mean() < 0.02


@needs_int8
def test_a_segmentation_heads_default_answers_are_not_those_of_8_bits(frames, tmp_path, monkeypatch):
    monkeypatch.setattr("omnivorous_hf.model.precision.has_bfloat16", lambda _: False)
    probe(REAL_MODEL, "segmentation", frames, tmp_path, size=56, max_scenes=3, epochs=1, precision="float32")
    pictures = torch.rand(1, 1, 3, 56, 56, generator=torch.manual_seed(0))
    default, exact, rough = (
        Predictor(tmp_path, name).outputs(pictures, ["rgb"]) for name in ("auto", "float32", "int8")
    )
    assert (torch.equal(default, exact), torch.equal(rough, exact)) == (True, False)
