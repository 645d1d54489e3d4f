import json
import re

import numpy as np
import pytest
import torch
import transformers
from conftest import TINY, save_view, stock_tokens, touch, write_scenes
from PIL import Image
from recorder import write_bag
from torch.nn import functional as F
from transformers import AutoModel, AutoModelForImageClassification, Trainer, TrainingArguments, pipeline

from omnivorous_hf import InputError, Labels, Predictor, Source, evaluate, predict, probe
from omnivorous_hf.data.class_names import read_names
from omnivorous_hf.data.labelling import load_labelled
from omnivorous_hf.data.sources.generated.solids import generate_scene
from omnivorous_hf.data.views import find_views
from omnivorous_hf.heads.modeling_head import feature_grids
from omnivorous_hf.heads.storage import load_head


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    monkeypatch.setattr("omnivorous_hf.heads.fitting.MIN_STEPS", 10)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("labelled")
    for split, seeds in (("train", range(6)), ("test", range(6, 8))):
        write_scenes(root / split, len(seeds), first=seeds[0])
        (root / split / "normals").mkdir()
        for seed in seeds:
            np.save(root / split / f"normals/{seed}.npy", generate_scene(seed, 32)["normals"])
    (root / "classes.csv").write_text("id,room\n" + "".join(f"{n},{'hall' if n % 2 else '<b>den'}\n" for n in range(8)))
    return root


def assert_scored(recorded, task, predictor, folder):
    """The recorded figure is that of the saved head, worked out here from its predictions."""
    photos = [np.array(Image.open(path)) for path in sorted((folder / "rgb").iterdir())]
    guesses = predictor(photos)
    if task == "classification":
        right = [max(guess, key=guess.get) == truth for guess, truth in zip(guesses, ("<b>den", "hall"), strict=True)]
        assert recorded["accuracy"] == pytest.approx(100 * np.mean(right))
    elif task == "normals":
        truths = np.array([np.load(path) for path in sorted((folder / "normals").iterdir())])
        angles = np.degrees(np.arccos((truths * guesses).sum(-1).clip(-1, 1)))
        assert recorded["mean_angle"] == pytest.approx(angles.mean(), abs=0.02)
    elif task == "segmentation":
        truths = [np.array(Image.open(path)) for path in sorted((folder / "seg").iterdir())]
        assert recorded["accuracy"] == pytest.approx(100 * np.mean(np.equal(guesses, truths)), abs=0.1)
    else:
        truths = np.array([Image.open(path) for path in sorted((folder / "depth").iterdir())], float)
        mirrored = np.flip(predictor([photo[:, ::-1] for photo in photos]), 2)
        errors = (np.array(guesses) + mirrored) / 2 - truths
        assert recorded["rmse"] == pytest.approx(np.sqrt((errors**2).mean((1, 2))).mean(), rel=1e-3)


@pytest.mark.parametrize(
    ("task", "head", "piped"),
    [
        ("depth", "linear", "depth-estimation"),
        ("depth", "dpt", "depth-estimation"),
        ("segmentation", "linear", "image-segmentation"),
        ("segmentation", "dpt", "image-segmentation"),
        ("normals", "linear", None),
        ("classification", "linear", "image-classification"),
        ("classification", "knn", "image-classification"),
    ],
)
def test_a_head_is_a_transformers_model(checkpoint, data, tmp_path, monkeypatch, task, head, piped):
    labels = data / "classes.csv" if task == "classification" else None
    record = probe(checkpoint, task, data, tmp_path / "head", head=head, labels=labels, size=56, precision="float32")
    assert_scored(record["test"], task, Predictor(tmp_path / "head", "float32"), data / "test")
    monkeypatch.chdir(tmp_path / "head")
    [snippet] = re.findall("```python\n(.*?)```", (tmp_path / "head/README.md").read_text(), re.S)
    exec(snippet, scope := {})
    monkeypatch.chdir(tmp_path)
    for name, weight in AutoModel.from_pretrained(checkpoint).state_dict().items():
        assert torch.equal(scope["model"].base_model.state_dict()[name], weight)

    photo = Image.open(save_view(tmp_path / "photo.png", "rgb", 0, size=60)).crop((0, 0, 60, 45))
    [ours] = Predictor("head")([photo])
    if piped is None:
        np.testing.assert_allclose(np.linalg.norm(ours, axis=2), np.ones((45, 60)), atol=1e-5)
        return
    theirs = pipeline(piped, model="head", trust_remote_code=True)(photo)
    if task == "depth":
        np.testing.assert_allclose(theirs["predicted_depth"], ours, rtol=1e-4)
    elif task == "segmentation":
        assert np.array_equal(sum(int(part["label"]) * (np.array(part["mask"]) > 0) for part in theirs), ours)
    else:
        assert {part["label"]: part["score"] for part in theirs} == pytest.approx(ours, abs=1e-5)


@pytest.mark.parametrize("registers", [0, 2])
def test_a_head_learns_and_the_saved_one_has_the_recorded_score(tmp_path, registers):
    config = transformers.Dinov2WithRegistersConfig(**TINY, patch_size=14, num_register_tokens=registers)
    AutoModel.from_config(config).save_pretrained(tmp_path / "stock")
    random, halves = np.random.default_rng(0), np.arange(56)[:, None].repeat(56, 1) // 28
    for split, number in ((split, number) for split in ("train", "test") for number in range(4)):
        ids = np.uint8(2 + 3 * (halves if number % 2 else 1 - halves.T))
        for name, values in (
            ("rgb", np.uint8(40 * ids[..., None] + random.integers(20, size=(56, 56, 3)))),
            ("seg", ids),
        ):
            (tmp_path / "data" / split / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(tmp_path / "data" / split / name / f"{number}.png")
    record = probe(tmp_path / "stock", "segmentation", tmp_path / "data", tmp_path / "head", size=56, epochs=100)
    guesses = Predictor(tmp_path / "head")(sorted((tmp_path / "data/test/rgb").iterdir()))
    truths = [np.array(Image.open(path)) for path in sorted((tmp_path / "data/test/seg").iterdir())]
    assert record["test"]["accuracy"] == pytest.approx(100 * np.mean(np.equal(guesses, truths)), abs=0.5)
    assert record["test"]["miou"] > 90


def test_knn_votes_as_the_paper_says(tiny_model, data, tmp_path):
    probe(tiny_model, "classification", data, tmp_path, head="knn", labels=data / "classes.csv", neighbours=3)
    query = data / "test/rgb/0006.png"
    cls = F.normalize(stock_tokens(tiny_model, [query, *sorted((data / "train/rgb").iterdir())], "rgb")[:, 0])
    nearest = sorted(((float(cls[0] @ cls[1 + n]), n) for n in range(6)), reverse=True)[:3]
    hall = sum(np.exp(c / 0.07) for c, n in nearest if n % 2) / sum(np.exp(c / 0.07) for c, _ in nearest)
    assert Predictor(tmp_path)([query])[0]["hall"] == pytest.approx(hall, abs=0.01)


def test_finetuning_changes_the_adapter_alone(checkpoint, data, tmp_path):
    probe(checkpoint, "depth", data, tmp_path, modality="seg", finetune=True, size=56, epochs=1)
    before, after = AutoModel.from_pretrained(checkpoint).state_dict(), load_head(tmp_path).backbone.state_dict()
    changed = {name[:15] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"encoder.layer.1", "encoder.layer.2", "layernorm.weigh", "layernorm.bias"}


@torch.no_grad()
def test_features_are_the_backbones_and_windows_are_averaged(tiny_model):
    model, pixels = AutoModel.from_pretrained(tiny_model), torch.randn(1, 3, 28, 14 * 40)
    stock = transformers.Dinov2Backbone.from_pretrained(tiny_model, out_indices=[1, 2, 3])(pixels).feature_maps
    torch.testing.assert_close(feature_grids(model, pixels, 3), torch.stack(stock, dim=1).permute(0, 1, 3, 4, 2))
    left, right = (feature_grids(model, pixels[..., start : start + 518], 1) for start in (0, 42))
    expected = torch.cat([left[..., :3, :], (left[..., 3:, :] + right[..., :34, :]) / 2, right[..., 34:, :]], dim=3)
    torch.testing.assert_close(feature_grids(model, pixels, 1, windowed=True), expected)


def test_a_checkpoint_works_with_trainer(checkpoint, tmp_path):
    model = AutoModelForImageClassification.from_pretrained(checkpoint, num_labels=2)
    assert torch.equal(model.dinov2.layernorm.weight, AutoModel.from_pretrained(checkpoint).layernorm.weight)
    rows = [{"pixel_values": torch.full((3, 28, 28), 2.0 * label - 1), "labels": label} for label in (0, 1)]
    settings = TrainingArguments(tmp_path, max_steps=10, learning_rate=3e-3, save_strategy="no", use_cpu=True)
    assert Trainer(model, settings, train_dataset=rows).train().training_loss < 0.5


def test_predict_writes_values_and_pictures_and_names_what_it_left_out(omnivorous, checkpoint, data, tmp_path):
    assert omnivorous("probe", checkpoint, "--task", "depth", "--data", data, "--output", tmp_path / "head")[0] == 0
    for name in ("a/1.png", "b/1.png"):
        save_view(tmp_path / "in" / name, "depth", 0, size=50)
    (tmp_path / "in/2.png").write_text("?")
    command = ("predict", tmp_path / "head", tmp_path / "in", "--modality", "depth", "--output", tmp_path / "out")
    status, text = omnivorous(*command)
    assert (status, "2.png: not an image" in text) == (1, True)
    depth = np.load(tmp_path / "out/b-1.png.prediction.npy")
    assert depth.shape == Image.open(tmp_path / "out/a-1.png.prediction.png").size == (50, 50)
    assert 1000 < np.median(depth) < 7000  # millimetres, like the labels
    assert "already holds" in omnivorous(*command)[1]
    assert "is not a head" in omnivorous("predict", checkpoint, *command[2:])[1]
    assert str(checkpoint.parent) not in json.dumps([path.read_text() for path in (tmp_path / "head").glob("*.json")])


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: Image.open(path).resize((16, 16)).save(path), "0001.png: is 16 x 16 and its rgb is 32 x 32"),
        (lambda path: Image.open(path).crop((0, 0, 32, 16)).save(path), "0001.png: is 32 x 16"),
        (lambda path: Image.new("L", (32, 32), 200).save(path), "0001.png: the id 200 is out of range, 0 to 99"),
        (lambda path: path.unlink(), "0001.png has no label"),
    ],
)
def test_bad_labels_get_a_clear_error(tiny_model, tmp_path, apart, spoil, cause):
    write_scenes(tmp_path / "data", 3, ("rgb", "seg"))
    masks = (tmp_path / "data/seg").rename(tmp_path / "truth") if apart else tmp_path / "data/seg"
    spoil(masks / "0001.png")
    with pytest.raises(InputError, match=cause):
        probe(
            tiny_model,
            "segmentation",
            tmp_path / "data",
            tmp_path / "out",
            labels=Labels(masks if apart else None, classes=100),
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "table",
    [
        "id,room\n0000,hall\n0001,den\n0002,hall\n",
        "0,hall\n1,den\n2,hall",
        "0,hall\n1,den\n2,\uff48all.",
        "\ufeffRooms of 2026;;\r\n\r\nRoom ; File;\r\nhall ; 0000.PNG;\r\n"
        ";;\r\n den;rgb\\0001.png;\r\nHALL;0002.png;\r\nTotal;three;",
        ",file\t\n".replace("\t\n", ",room\n") + "0,0002,hall\n1,0001,den\n2,0000,hall\n",
        "id,file,label\n0,0002.png,hall\n1,0000.png,hall\n2,0001.png,den\n",
        "id,file,label\n0,2,hall\n1,0,hall\n2,1,den\n",
        "name\tnote\tLabel\n0000\ta, b\thall\n0001\tc\tden\n0002\t\thall\n",
    ],
)
def test_class_tables_as_people_save_them(tmp_path, table):
    (write_scenes(tmp_path, 3, ["rgb"]) / "rooms.csv").write_text(table, newline="")
    found = load_labelled(Source(tmp_path), "train", "rgb", None, Labels(tmp_path / "rooms.csv"))
    assert found.given == {0: "hall", 1: "den", 2: "hall"}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("id,room\n0,hall\n1,\n", "0001.png has no label"),
        ("id,room\n0,hall\n1,den\n1,hall\n", "row 4: 1 has two classes"),
        ("id,room,floor\n0,hall,a\n1,den,b\n", "--label-column"),
        ("id,file,label\n1,0.png,\n2,1.png,\n", "--label-column"),
        ("id,room\nx,hall\n", "names none of the frames"),
    ],
)
def test_unclear_class_tables_are_refused(tmp_path, table, cause):
    (write_scenes(tmp_path, 2, ["rgb"]) / "rooms.csv").write_text(table)
    with pytest.raises(InputError, match=cause):
        load_labelled(Source(tmp_path), "train", "rgb", None, Labels(tmp_path / "rooms.csv"))


def test_a_class_table_may_hold_the_split(tmp_path):
    (write_scenes(tmp_path, 3, ["rgb"]) / "a.csv").write_text("file,label,split\n0,train,te\n1,bus,tr\n2,train,tr\n")
    found = [load_labelled(Source(tmp_path), use, "rgb", None, Labels(tmp_path / "a.csv")) for use in ("train", "test")]
    assert [{n: part.given[n] for n in part.numbers} for part in found] == [{1: "bus", 2: "train"}, {0: "train"}]


def test_a_head_is_scored_on_the_tenth_that_was_held_back(tiny_model, tmp_path):
    data = write_scenes(tmp_path / "flat", 50, ["rgb"])
    (data / "a.csv").write_text("".join(f"{n},{'hall' if n in range(23, 28) else n % 2}\n" for n in range(50)))
    record = probe(tiny_model, "classification", data, tmp_path / "head", head="knn", labels=data / "a.csv")
    assert record["data"][0]["scenes"] == 45
    assert set(record["test"].values()) == {0}  # it never saw a hall


def test_a_folder_per_class(tmp_path):
    for name in ("cat/1.png", "cat/2.png", "normal/1.png", "dog/mask.png"):
        save_view(tmp_path / name, "rgb", 0)
    assert list(load_labelled(Source(tmp_path), "train", "rgb", None, Labels()).given.values()) == [
        "cat",
        "cat",
        "dog",
        "normal",
    ]


def write_blocks(root, count, views=("rgb", "depth", "seg"), seed=0, light=1):
    """Classes 1 and 2 differ in colour, and in depth the other way round. Only depth tells 3 from 2."""
    random = np.random.default_rng(seed)
    for number in range(count):
        ids = random.permutation([0, 1, 2, 3] * 4).reshape(4, 4).repeat(14, 0).repeat(14, 1).astype(np.uint8)
        photo = np.array([[120] * 3, [30, 30, 90], [220, 220, 90], [220, 220, 90]])[ids] + random.integers(
            20, size=(56, 56, 3)
        )
        scene = {"rgb": np.uint8(light * photo), "depth": np.uint16([2000, 500, 1500, 9000])[ids], "seg": ids}
        for name in views:
            (root / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(scene[name]).save(root / name / f"{number}.png")
    return root


def miou(guesses, folder):
    truths = np.array([Image.open(path) for path in sorted((folder / "seg").iterdir())])
    guesses, truths = np.array(guesses)[truths > 0], truths[truths > 0]
    return 100 * np.mean([np.mean((guesses == truths)[(guesses == n) | (truths == n)]) for n in (1, 2, 3)])


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    root = tmp_path_factory.mktemp("blocks")
    write_blocks(root / "all/train", 12)
    write_blocks(root / "all/test", 4, seed=1)
    (root / "names.csv").write_text("id;name\n1;wall\n2;<b>dining table\n3;chaise pliée\n", encoding="utf-8")
    return root


@pytest.fixture(scope="module")
def fused(tiny_model, blocks):
    labels = Labels(blocks / "names.csv", ignore=[0])
    settings = {"modality": "depth,rgb", "labels": labels, "size": 56, "epochs": 50}
    probe(tiny_model, "segmentation", blocks / "all", blocks / "fused", **settings)
    return blocks / "fused"


def test_unlabelled_pairs_teach_depth_and_leave_photos_as_they_were(tiny_model, blocks, tmp_path):
    source, settings = (
        Source(blocks / "all", modalities=["rgb"]),
        {"labels": Labels(ignore=[0]), "size": 56, "epochs": 50},
    )
    pairs = write_blocks(tmp_path / "pairs", 20, ("rgb", "depth"), seed=2)
    for name in ("rgb", "depth"):  # a test scene, which must be left out
        (pairs / name / "99.png").write_bytes((blocks / "all/test" / name / "0.png").read_bytes())
    probe(tiny_model, "segmentation", source, tmp_path / "plain", **settings)
    record = probe(tiny_model, "segmentation", source, tmp_path / "paired", pairs=pairs, **settings)
    assert (record["adapted"], [part["scenes"] for part in record["data"]]) == (["depth"], [12, 20])
    photos, depths = (sorted((blocks / "all/test" / name).iterdir()) for name in ("rgb", "depth"))
    plain, paired = Predictor(tmp_path / "plain"), Predictor(tmp_path / "paired")
    assert np.array_equal(plain(photos), paired(photos))
    truths = np.array([Image.open(path) for path in sorted((blocks / "all/test/seg").iterdir())])
    right = [(np.equal(head(depths, "depth"), 1) == (truths == 1))[truths > 0].mean() for head in (plain, paired)]
    assert right[0] < 0.7 < right[1]  # never answering 1 gives 2 in 3


def test_two_sensors_beat_one_and_bear_a_dark_or_missing_one(fused, blocks, tmp_path):
    test, predictor = blocks / "all/test", Predictor(fused)
    photos, depths = (sorted((test / name).iterdir()) for name in ("rgb", "depth"))
    both, depth = predictor(list(zip(photos, depths, strict=True)), "rgb,depth"), predictor(depths, "depth")
    scores = {name: evaluate(fused, blocks / "all", modality=name) for name in (None, "rgb", "depth")}
    assert scores[None]["miou"] == pytest.approx(miou(both, test), abs=0.1)  # without 0, which the head remembers
    assert scores["depth"]["miou"] == pytest.approx(miou(depth, test), abs=0.1)
    assert scores[None]["miou"] > scores["rgb"]["miou"] + 5
    dark = write_blocks(tmp_path, 4, seed=1, light=0.004)
    assert evaluate(fused, dark)["miou"] == pytest.approx(scores["depth"]["miou"], abs=0.1)
    mixed = predictor([(depths[0], None), (depths[1], photos[1]), (None, photos[2])], ["depth", "rgb"])
    assert np.array_equal(mixed, [depth[0], both[1], *predictor(photos[2:3])])
    assert (evaluate(fused, blocks / "all/train")["trained_on"], scores[None]["trained_on"]) == (True, False)

    model = transformers.AutoModelForSemanticSegmentation.from_pretrained(fused, trust_remote_code=True)
    for images, modality, ours in (([(photos[0], depths[0])], "rgb,depth", both), (depths[:1], "depth", depth)):
        outputs = model(**model.processor(images=images, modality=modality, return_tensors="pt"))
        assert np.array_equal(model.processor.post_process_semantic_segmentation(outputs, [(56, 56)])[0], ours[0])


def test_names_reach_the_predictions_the_legend_and_the_report(omnivorous, fused, blocks, tmp_path):
    predict(fused, blocks / "all/test", tmp_path, "rgb,depth")
    ids, picture = np.load(tmp_path / "0.prediction.npy"), np.array(Image.open(tmp_path / "0.prediction.png"))
    assert json.loads((tmp_path / "classes.json").read_text())["3"] == "chaise pliée"
    shares = json.loads((tmp_path / "predictions.json").read_text())[str(blocks / "all/test/rgb/0.png")]
    assert shares["wall"] == pytest.approx(np.mean(ids == 1))
    colours, legend = ({*map(tuple, part.reshape(-1, 3))} for part in (picture[:56, :56], picture[56:]))
    assert len(colours) == 3
    assert colours < legend
    assert omnivorous("evaluate", fused, "--data", blocks / "all", "--output", tmp_path)[0] == 0
    assert next(iter(json.loads((tmp_path / "report.json").read_text()))) == "miou"
    assert "&lt;b&gt;dining table" in (tmp_path / "report.html").read_text()


def test_a_bad_view_beside_the_labels_is_passed_over_and_bad_pairs_are_refused(tiny_model, tmp_path, caplog):
    data = write_blocks(tmp_path / "data", 4)
    for files, warning in (("0.png", "learns depth without 1 scene(s)"), ("[123].png", "learns no other view")):
        for file in (data / "depth").glob(files):
            Image.open(file).crop((0, 0, 56, 28)).save(file)
        probe(tiny_model, "segmentation", data, tmp_path / "head", size=28, epochs=1, overwrite=True)
        assert warning in caplog.text
    with pytest.raises(InputError, match="not registered"):
        probe(tiny_model, "segmentation", data, tmp_path / "other", pairs=data, size=28, epochs=1)


def test_a_bag_gives_a_prediction_for_each_moment(fused, tmp_path, monkeypatch):
    monkeypatch.setenv("OMNIVOROUS_CACHE", str(tmp_path / "cache"))
    write_bag(tmp_path / "run.bag", 3)
    predict(fused, tmp_path / "run.bag", tmp_path / "out", "rgb,depth")
    addresses = json.loads((tmp_path / "out/predictions.json").read_text())
    assert [address.partition("#")[0] for address in addresses] == [str(tmp_path / "run.bag")] * 3
    assert len(list(tmp_path.glob("out/run-*.prediction.npy"))) == 3


@pytest.mark.parametrize(
    ("task", "head"), [("classification", "linear"), ("classification", "knn"), ("depth", "linear")]
)
def test_every_kind_of_head_takes_several_sensors(checkpoint, data, tmp_path, task, head):
    labels = Labels(data / "classes.csv" if task == "classification" else None)
    source, settings = Source(data, modalities=["rgb"]), {"labels": labels, "size": 28, "epochs": 1}
    record = probe(checkpoint, task, source, tmp_path, head=head, modality="rgb,seg", **settings)
    assert record["test"].items() <= evaluate(tmp_path, data, labels=labels).items()
    mask, predictor = data / "test/seg/0006.png", Predictor(tmp_path)
    [dark], [alone] = predictor([(np.zeros((32, 32, 3), np.uint8), mask)], "rgb,seg"), predictor([mask], "seg")
    assert dark == pytest.approx(alone, rel=1e-4)


@pytest.mark.parametrize(
    ("files", "given", "scenes"),
    [
        ("a.jpg b.png", "a.jpg b.png", "a.jpg+b.png"),
        ("x/1.jpg depth/1.png", "depth/1.png x/1.jpg", "x/1.jpg+depth/1.png"),
        ("p/1.jpg p/2.jpg q/002.png q/003.png", "p q", "p/2.jpg+q/002.png p/1.jpg+ +q/003.png"),
        (
            "a/rgb/1.jpg a/depth/1.png b/rgb/1.jpg b/depth/1.png",
            "a b",
            "a/rgb/1.jpg+a/depth/1.png b/rgb/1.jpg+b/depth/1.png",
        ),
        (
            "1_rgb.jpg 1_depth.png 2_rgb.jpg 2_depth.png",
            "2_depth.png 1_rgb.jpg 1_depth.png 2_rgb.jpg",
            "1_rgb.jpg+1_depth.png 2_rgb.jpg+2_depth.png",
        ),
        (
            "test/rgb/1.jpg test/depth/1.png train/rgb/1.jpg train/seg/1.png",
            ".",
            "test/rgb/1.jpg+test/depth/1.png train/rgb/1.jpg+",
        ),
    ],
)
def test_the_sensors_files_find_each_other(tmp_path, monkeypatch, files, given, scenes):
    monkeypatch.chdir(touch(tmp_path, *files.split()))
    found = find_views(given.split(), ["rgb", "depth"])
    assert ["+".join(str(path or "") for path in scene) for scene in found] == scenes.split()


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("a.csv", "1,wall\n2,dining table\n"),
        ("a.csv", "\ufeffClasses;;\r\n\r\nName ; ID;\r\ndining table;2.0;\r\n;;\r\n wall;1;\r\n"),
        ("a.csv", "class_id,class_name,r,g,b\n1,wall,0,0,9\n2,dining table,7,0,0\n"),
        ("a.csv", "name,r,g,b\nwall,0,0,9\ndining table,7,0,0\n"),
        ("a.txt", "Idx\tRatio\tTrain\tName\n1\t0.15\t116\twall\n2\t0.1\t60\tdining table\n"),
        ("a.txt", "1 wall\n2: dining table\n"),
        ("a.txt", "wall\ndining table\n\n"),
        ("a.csv", "1,wall\0\0\n2,dining table\n"),
        ("a.json", '{"id2label": {"1": "wall", "2": "dining table"}}'),
        ("a.json", '{"wall": 1, "dining table": 2}'),
    ],
)
def test_class_names_as_people_save_them(tmp_path, name, table):
    (tmp_path / name).write_text(table, newline="", encoding="utf-8")
    assert read_names(tmp_path / name, [0], highest=2) == {1: "wall", 2: "dining table"}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("wall\nfloor\nbed\n", "Add a column of ids"),
        ("1,wall\n1,floor\n", "1 is both wall and floor"),
        ("id,trainId,name\n7,0,road\n8,1,pavement\n", "several, that could hold the class numbers"),
        ("", "names no class"),
        ("id,name\n1,\n2,\n", "names no class"),
        ("id\n1\n2\n", "names no class"),
    ],
)
def test_unclear_class_names_are_refused(tmp_path, table, cause):
    (tmp_path / "a.csv").write_text(table)
    with pytest.raises(InputError, match=cause):
        read_names(tmp_path / "a.csv", [0], highest=2)
