import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import save_view
from PIL import Image

from omnivorous_hf import Encoder, OmnivorousImageProcessor, Predictor, embed, export
from omnivorous_hf.data.sources.generated.solids import generate_scene
from omnivorous_hf.exporting.frames import read_frame
from omnivorous_hf.exporting.graphs import patch_counts
from omnivorous_hf.exporting.portable_ops import PortableOps
from omnivorous_hf.exporting.runtimes import FILE_NAMES, open_export
from omnivorous_hf.model.modalities import MODALITIES, sensor_modality
from omnivorous_hf.model.sensors import Sensor
from omnivorous_hf.model.sizes import resized_shape

HEAD = Path(__file__).parent / "stored/v1/segmentation-linear"
SENSORS = {"sonar": Sensor(1).to_dict(), "bands": Sensor.fit(torch.arange(500.0).view(5, 100).sin()).to_dict()}


def stored_frame(kind, shape):
    """As a sensor stores it, with its faults."""
    name, _, fault = kind.partition(" ")
    rows, columns = (np.arange(side) * 96 // side for side in shape)
    scene = {name: view[rows][:, columns] for name, view in generate_scene(3, 96).items()}
    depth, grey = scene["depth"].astype(np.float32), scene["rgb"].mean(2)
    frame = {
        "depth": depth if fault in ("nan", "inf", "sky") else np.uint16(1000 * depth),
        "disparity": 50 / depth,
        "thermal": np.uint8(grey) if fault == "8-bit" else np.uint16(30_000 + 2 * grey),
        "rgb": {"unit": scene["rgb"] / np.float32(255), "12-bit": scene["rgb"] * np.uint16(16) + 1}.get(
            fault, scene["rgb"]
        ),
        "sonar": depth,
        "bands": np.dstack([scene["rgb"], depth, grey]).astype(np.float32),
    }.get(name, scene.get(name))
    if fault in ("0", "65535", "-9999", "nan", "inf", "8-bit"):
        frame[shape[0] // 3 : shape[0] // 2, 5 : shape[1] // 2] = 0 if fault == "8-bit" else float(fault)
    elif fault == "sky":
        frame[: shape[0] // 3] = 1e10
    elif fault == "sparse":
        frame[np.random.default_rng(0).random(shape) < 0.9] = 0
    elif fault == "stuck":
        frame[::23, 7::19], frame[9::17, ::29], frame[:, shape[1] // 2 + 3] = 65535, 0, 0
    return frame


@pytest.mark.parametrize(
    "kind",
    [
        *(f"depth {fault}" for fault in ("0", "65535", "nan", "inf", "sky", "sparse")),
        *(f"thermal {fault}" for fault in ("", "8-bit", "0", "stuck")),
        *("rgb", "rgb unit", "rgb 12-bit", "disparity nan", "seg", "normals", "nocs", "sonar -9999", "bands nan"),
    ],
)
def test_the_traced_rendering_draws_a_raw_frame_as_the_processor_does(kind, monkeypatch):
    name = kind.split()[0]
    for shape, crop in (((150, 201), True), ((45, 40), True), ((224, 112), False)):
        processor = OmnivorousImageProcessor(56, crop, do_normalize=False, sensors=SENSORS)
        frame = stored_frame(kind, shape)
        [expected] = processor([frame], name).pixel_values
        with monkeypatch.context() as patch, PortableOps():
            for place in ("torch.compiler", "omnivorous_hf.model.filters"):
                patch.setattr(f"{place}.is_compiling", lambda: True)
            found = processor.picture(read_frame(torch.from_numpy(frame.astype("f")), processor.modality(name)), name)
        # A graph mends a thermal frame more roughly.
        assert (found - expected).abs().mean() < (0.01 if kind in ("thermal 0", "thermal stuck") else 2e-4)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(5, 36), (37, 16), (50, 111)])
def test_portable_antialiasing_is_torchs(mode, size):
    values = torch.rand(1, 2, 37, 37, generator=torch.manual_seed(0))
    with PortableOps():
        found = torch.nn.functional.interpolate(values, size, mode=mode, antialias=True)
    expected = torch.nn.functional.interpolate(values, size, mode=mode, antialias=True)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_graph_rounds_sizes_as_the_processor_does():
    for frame in [(32, width) for width in range(1, 200)] + [(3000, 4000)]:
        assert (14 * patch_counts(frame, 224)).tolist() == list(resized_shape(frame, {"shortest_edge": 224}))


def run_readme(folder):
    """What its lines print, in a process that cannot import torch or this package."""
    lines = re.findall("```python\n(.*?)```", (folder / "README.md").read_text(), re.S)
    code = "\n".join(["import sys; sys.modules.update(torch=None, omnivorous_hf=None, safetensors=None)", *lines])
    return subprocess.run([sys.executable, "-c", code], cwd=folder, check=True, stdout=-1, text=True).stdout


def test_a_raw_export_keeps_16_bits_in_openvino_and_its_readme_searches_an_index(
    checkpoint, frames, tmp_path, monkeypatch
):
    export(checkpoint, tmp_path, "openvino", raw=True, modality="depth", size=56)
    run, encoder = open_export(tmp_path / "model.xml"), Encoder(checkpoint, size=56)
    for shape, fault in (((240, 320), "0"), ((57, 31), "nan"), ((99, 400), "inf")):
        frame = stored_frame(f"depth {fault}", shape)
        frame += (frame > 0) * frame.dtype.type(20_000 if fault == "0" else 0)  # bfloat16 would flatten this
        [vector] = run(frame.astype("f"))[2]
        assert vector @ encoder([frame], "depth")[0].numpy() / np.linalg.norm(vector) > 0.9995

    embed(checkpoint, frames / "test/depth", tmp_path / "index.safetensors", "depth", size=56)
    save_view(tmp_path / "depth.png", "depth", 11)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")  # OpenVINO's code for that tests for NaN in another way
    score, path = run_readme(tmp_path).split()[:2]
    assert (Path(path), float(score)) == (frames / "test/depth/0011.png", pytest.approx(1, abs=1e-3))


@pytest.mark.parametrize(("format", "kind"), [("onnx", "sonar nan"), ("openvino", "thermal 0")])
def test_a_runtime_fills_holes_as_the_encoder_does(tiny_model, tmp_path, monkeypatch, format, kind):
    name, frame = kind.split()[0], stored_frame(kind, (150, 201))
    monkeypatch.setitem(MODALITIES, "sonar", sensor_modality("sonar", SENSORS["sonar"]))
    export(tiny_model, tmp_path, format, raw=True, modality=name, size=56)
    [vector] = open_export(tmp_path / FILE_NAMES[format])(frame.astype("f"))[2]
    assert vector @ Encoder(tiny_model, size=56)([frame], name)[0].numpy() / np.linalg.norm(vector) > 0.9995


def test_a_raw_head_predicts_at_each_frames_size_and_its_readme_names_the_classes(tmp_path):
    head = tmp_path / "head"
    head.mkdir()
    for file in HEAD.iterdir():
        (head / file.name).symlink_to(file)
    config = json.loads((HEAD / "config.json").read_text())
    config["id2label"] = {number: f'"{number}" ```' for number in config["id2label"]}
    (head / "config.json").unlink()
    (head / "config.json").write_text(json.dumps(config))
    export(head, tmp_path / "out", raw=True)
    run, predictor = open_export(tmp_path / "out/model.onnx"), Predictor(head)
    for shape in ((60, 80), (33, 21), (40, 700), (480, 640)):  # the third takes three windows
        [found], [expected] = run(stored_frame("rgb", shape).astype("f")), predictor([stored_frame("rgb", shape)])
        assert found.shape == shape and (found == expected).mean() > 0.97

    Image.fromarray(stored_frame("rgb", (56, 56))).save(tmp_path / "out/photo.jpg")
    [ids] = predictor([tmp_path / "out/photo.jpg"])
    assert run_readme(tmp_path / "out") == f"{[config['id2label'][str(number)] for number in np.unique(ids)]}\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--raw", "--modality", "rgb,depth"), "one modality at a time"),
        (("--raw", "--modality", "thermal", "--encoding", "black-hot"), "cannot undo an encoding"),
        (("--raw", "--modality", "dept"), "unknown modality"),
    ],
)
def test_what_a_raw_export_cannot_take_is_refused(omnivorous, tiny_model, tmp_path, options, message):
    status, text = omnivorous("export", tiny_model, *options, "--output", tmp_path / "out")
    assert (status, message in text, list(tmp_path.iterdir())) == (1, True, [])
