"""Run the README's commands in an empty folder, and draw its pictures from what they make: `draw.py FOLDER`."""

import contextlib
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from matplotlib import pyplot
from PIL import Image
from transformers import AutoModel

from omnivorous_hf import Encoder, OmnivorousImageProcessor, Predictor, search
from omnivorous_hf.evaluation.pca import pca_pictures

HERE, STOCK, ROOM = Path(__file__).resolve().parent, "facebook/dinov2-small", "0022.png"
NOT_LOCAL = ("app", "push")  # one serves until it is stopped, and the other needs the Hub
VIEWS = {"rgb": "Photo", "depth": "Depth", "seg": "Mask"}
PROCESSOR = OmnivorousImageProcessor()


def run_commands():
    for line in re.findall("^omnivorous .*", (HERE.parents[1] / "README.md").read_text(), re.M):
        _, *words = shlex.split(line, comments=True)
        if words[0] not in NOT_LOCAL:
            began = time.monotonic()
            subprocess.run([Path(sys.executable).with_name("omnivorous"), *words], check=True)
            print(f"{time.monotonic() - began:.0f} s: {line}", flush=True)


def save(name, panels, columns=None, **style):
    """`panels` are pairs of a title and a picture."""
    rows = len(panels) // (columns := columns or len(panels))
    figure, axes = pyplot.subplots(rows, columns, figsize=(1.9 * columns, 2.1 * rows), layout="constrained")
    for axis, (title, picture) in zip(axes.flat, panels, strict=True):
        axis.imshow(picture, **style)
        axis.set_title(title, fontsize=10)
        axis.axis("off")
    figure.savefig(HERE / f"{name}.jpg", dpi=100, pil_kwargs={"quality": 88})


def pixels(file, modality):
    return PROCESSOR(images=[str(file)], modality=modality, return_tensors="pt").pixel_values


def shown(file, modality):
    return (pixels(file, modality)[0].permute(1, 2, 0).numpy() * PROCESSOR.image_std + PROCESSOR.image_mean).clip(0, 1)


def room(modality, name=ROOM):
    return f"sample/rooms/{modality}/{name}"


@torch.no_grad()
def features(model, name=ROOM):
    views = torch.cat([pixels(room(modality, name), modality) for modality in VIEWS])
    return pca_pictures(AutoModel.from_pretrained(model)(views).last_hidden_state[:, 1:]).permute(0, 2, 3, 1)


def draw():
    inputs = [(title, shown(room(modality), modality)) for modality, title in VIEWS.items()]
    colours = [
        (f"{title}: {view.lower()}", picture)
        for model, title in ((STOCK, "DINOv2"), ("ready", "Ours"))
        for view, picture in zip(VIEWS.values(), features(model), strict=True)
    ]
    save("before-after", inputs + colours, 3)

    def likeness(model):
        encoder, names = Encoder(model), [f"{number:04}.png" for number in range(1, 60, 3)]
        photos, depth = (encoder([room(modality, name) for name in names], modality) for modality in ("rgb", "depth"))
        return depth @ photos.T

    save("embed", [("DINOv2", likeness(STOCK)), ("Ready", likeness("ready"))], vmin=0, vmax=1)
    other = "0025.png"
    save(
        "adapt",
        [(title, shown(room(modality, other), modality)) for modality, title in VIEWS.items()]
        + [
            (f"Features: {view.lower()}", picture)
            for view, picture in zip(VIEWS.values(), features("mine", other), strict=True)
        ],
        3,
    )
    street = [
        (title, shown(f"sample/streets/{m}/0011.png", m)) for m, title in (("thermal", "Thermal"), ("rgb", "Photo"))
    ]
    save("match", [*street, ("Thermal edges on it", Image.open("overlay.png"))])
    query, hits = shown("sample/depth.png", "depth"), search("map.safetensors", "sample/depth.png", "depth", top=4)
    save("places", [("Query", query), *((f"Confidence {hit.confidence:.2f}", Image.open(hit.path)) for hit in hits)])
    [ids] = Predictor("head")(["sample/depth.png"], modality="depth")
    save("head", [("Depth", query), ("Classes", pyplot.get_cmap("tab10")(np.asarray(ids)))])
    frame = np.array(Image.open("sample/depth.png"), np.float32)
    [tokens] = onnxruntime.InferenceSession("robot/model.onnx").run(["last_hidden_state"], {"frame": frame})
    patches = pca_pictures(torch.from_numpy(tokens).reshape(1, *tokens.shape[-2:])[:, 1:])
    save("export", [("Raw millimetres", frame), ("Features, from ONNX", patches[0].permute(1, 2, 0))], cmap="turbo")


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(folder):
        if not any(Path().iterdir()):
            run_commands()
        draw()
