"""Sensors that the package has never heard of."""

import json
import shutil

import numpy as np
import pytest
import tifffile
import torch
from conftest import write_scenes
from PIL import Image
from transformers import AutoImageProcessor, pipeline

from omnivorous_hf import Encoder, InputError, OmnivorousImageProcessor, Source, load_scenes, train
from omnivorous_hf.data.sources.generated.solids import generate_scene
from omnivorous_hf.model.modalities import MODALITIES, sensor_modality
from omnivorous_hf.model.reading import read_map
from omnivorous_hf.model.sensors import Sensor

BUILT_IN = dict(MODALITIES)


def forget_sensors():
    MODALITIES.clear()
    MODALITIES.update(BUILT_IN)


@pytest.fixture(autouse=True)
def as_in_a_new_process():
    forget_sensors()
    yield
    forget_sensors()


def write_scans(root, bands=9, count=6):
    mix = np.random.default_rng(0).normal(size=(3, bands))
    for name in ("t1", "hyper"):
        (root / name).mkdir(parents=True)
    for seed in range(count):
        scene = generate_scene(seed, 32)
        Image.fromarray(np.uint16(scene["depth"] * 300)).save(root / f"t1/{seed}.png")
        np.save(root / f"hyper/{seed}.npy", scene["rgb"] @ mix)
    return root


@pytest.fixture(scope="module")
def scans(tmp_path_factory, tiny_model):
    root = tmp_path_factory.mktemp("scans")
    train(Source(write_scans(root / "data"), modalities=["t1", "hyper"]), root / "model", tiny_model, max_steps=1)
    return root


def picture(values, sensor=None):
    processor = OmnivorousImageProcessor(28, sensors={"own": (sensor or Sensor()).to_dict()})
    return processor.quick_picture(values, "own", None)[0]


def test_every_door_of_a_checkpoint_knows_its_sensors(omnivorous, scans, tmp_path):
    model, frame = scans / "model", scans / "data/hyper/2.npy"
    stock = pipeline("omnivorous-embedding", model=str(model), trust_remote_code=True)(str(frame), modality="hyper")
    processor = AutoImageProcessor.from_pretrained(model, trust_remote_code=True)
    pixels = processor(np.load(frame), modality="hyper", return_tensors="pt").pixel_values
    assert "hyper" not in MODALITIES
    assert omnivorous("embed", model, scans / "data", "--modality", "hyper", "--output", tmp_path / "index")[0] == 0
    forget_sensors()
    hits = json.loads(omnivorous("search", tmp_path / "index", frame, "--modality", "hyper", "--json")[1])
    assert (len(hits), hits[0]["path"]) == (6, str(frame))
    encoder = Encoder(model)
    torch.testing.assert_close(encoder.processor([frame], "hyper", return_tensors="pt").pixel_values, pixels)
    assert torch.cosine_similarity(encoder([frame], "hyper"), torch.tensor([stock])) > 0.9999
    with pytest.raises(InputError, match=r"2.png: has 1 channel\(s\), and hyper has 9"):
        encoder([scans / "data/t1/2.png"], "hyper")


def test_two_models_keep_their_own_idea_of_a_name(scans, tiny_model, tmp_path):
    first, frame = Encoder(scans / "model"), [scans / "data/hyper/0.npy"]
    before = first(frame, "hyper")
    data = Source(write_scans(tmp_path / "data", bands=5), modalities=["t1", "hyper"])
    train(data, tmp_path / "model", tiny_model, max_steps=1)
    assert Encoder(tmp_path / "model").processor.sensors["hyper"]["channels"] == 5
    torch.testing.assert_close(first(frame, "hyper"), before)


@pytest.mark.parametrize(
    ("names", "message"), [("rgb,dpeth", "'dpeth'.* Is it depth?"), ("rgb,termal", "Is it thermal"), ("rgb,ct", "'ct'")]
)
def test_a_name_that_the_data_lacks_is_a_mistake(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        load_scenes(Source(write_scenes(tmp_path, 3), modalities=names.split(",")))
    assert MODALITIES == BUILT_IN


@pytest.mark.parametrize("name", ["near_ir", "flow", "s2", "x-ray", "swir"])
def test_names_in_folders_files_and_globs(tmp_path, name):
    (write_scenes(tmp_path, 3, ["rgb", "depth"]) / "depth").rename(tmp_path / name)
    for path in (tmp_path / name).iterdir():
        path.rename(path.with_stem(f"{path.stem}_{name}"))
    assert load_scenes(Source(tmp_path, modalities=["rgb", name], hold_out=False)).presence().sum() == 6
    forget_sensors()
    assert load_scenes({"rgb": f"{tmp_path}/rgb/*.png", name: f"{tmp_path}/{name}/*_{name}.png"}).modalities[1] == name


@pytest.mark.parametrize("shape", [(20, 30, 2), (20, 30, 4), (20, 30, 13), (20, 20, 50)])
def test_channels_in_any_layout(tmp_path, shape):
    values, kind = np.random.default_rng(0).integers(1, 9999, shape, np.uint16), sensor_modality("own", {"version": 1})
    first = values.transpose(2, 0, 1)
    np.save(tmp_path / "last.npy", values)
    np.savez(tmp_path / "first.npz", own=first, other=first + 1)
    tifffile.imwrite(tmp_path / "pages.tif", first, photometric="minisblack", metadata=None)
    tifffile.imwrite(tmp_path / "samples.tif", values, photometric="minisblack", planarconfig="contig")
    tifffile.imwrite(tmp_path / "planes.tif", first, photometric="minisblack", planarconfig="separate")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_map(path, kind), values, path.name)


def test_a_picture_ignores_units_and_how_grey_is_saved():
    grey = generate_scene(0, 32)["rgb"][..., 0]
    for same in (grey * 0.01 - 1000.0, Image.fromarray(grey).convert("RGBA"), np.dstack([grey] * 3)):
        torch.testing.assert_close(picture(same), picture(grey), atol=0.01, rtol=0)
    assert picture(np.full((50, 50), 1234.5)).std() < 1e-3
    events = np.zeros((28, 28))
    events[5, 7] = 1
    assert picture(events)[0].argmax() == 5 * 28 + 7


def test_many_channels_that_cancel_or_are_dead_still_show_the_scene():
    grey = generate_scene(0, 28)["rgb"].mean(2)
    noise = np.random.default_rng(0).normal(size=(28, 28))
    bands = np.dstack([grey, -grey, 1e4 * noise, 0 * grey, np.nan * grey, grey / 1000, -grey, grey]).astype("f4")
    drawn = picture(bands, Sensor.fit(torch.from_numpy(bands).flatten(0, 1).T)).mean(0)
    assert np.corrcoef(drawn.flatten(), grey.flatten())[0, 1] > 0.7


@pytest.mark.parametrize(("change", "message"), [({"version": 2}, "newer"), ({"projection": [[1]]}, "damaged")])
def test_a_description_that_cannot_be_used(scans, tmp_path, change, message):
    config = json.loads((shutil.copytree(scans / "model", tmp_path / "model") / "config.json").read_text())
    config["omnivorous"]["sensors"]["hyper"] |= change
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        Encoder(tmp_path / "model")
