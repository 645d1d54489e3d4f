"""Make the shipped refiner again, from generated scenes alone: `python train/refiner.py`."""

import argparse

import cv2
import numpy as np
import torch
from tqdm import tqdm, trange

from omnivorous_hf import read_map
from omnivorous_hf.data.sources.generated.synthetic import generate_scene
from omnivorous_hf.data.transforms.derived import derive_thermal
from omnivorous_hf.matching.refiner.network import Refiner
from omnivorous_hf.matching.refiner.storage import SHIPPED, save_refiner
from omnivorous_hf.matching.refiner.training import Batch, Pair, draw_batch, fit
from omnivorous_hf.matching.views import View
from omnivorous_hf.model.reading import channels_first
from omnivorous_hf.utils.devices import get_device
from omnivorous_hf.utils.prefetching import count_processes, prefetch

SIZE, RATE = 224, 4e-3
SCENE_BYTES = 5 * 3 * SIZE**2
SHARES = {
    ("rgb", "depth"): 0.38,
    ("rgb", "thermal"): 0.36,
    ("rgb", "derived"): 0.1,
    ("rgb", "seg"): 0.07,
    ("rgb", "rgb"): 0.02,
    ("thermal", "depth"): 0.05,
    ("depth", "seg"): 0.02,
}


def render_scene(seed: int) -> dict[str, np.ndarray]:
    scene = generate_scene(seed, SIZE)
    views = {
        name: View(channels_first(read_map(scene[name], name, "plain")), name)
        for name in ("rgb", "depth", "seg", "thermal")
    }
    views["derived"] = View(derive_thermal(views["rgb"].values, np.random.default_rng(seed)), "thermal")
    return {name: view.picture(SIZE**2)[0] for name, view in views.items()}


def degrade(picture: np.ndarray, name: str, random: np.random.Generator) -> np.ndarray:
    """As another camera would give it: softer, darker or washed out, noisy, compressed, or with cold bright."""
    if name == "seg":
        return picture
    if random.random() < 0.3:
        picture = cv2.GaussianBlur(picture, (0, 0), random.uniform(0.5, 1.5))
    levels = np.linspace(0, 1, 256)[:, None, None] ** np.exp(random.normal(0, 0.1 if name == "depth" else 0.35))
    if name == "rgb":
        picture = picture[..., random.permutation(3)] if random.random() < 0.3 else picture
        levels = levels * np.exp(random.normal(0, 0.1, 3) + random.normal(-0.1, 0.35))
        levels = levels * random.uniform(0.1, 0.5) if random.random() < 0.1 else levels
    elif name != "depth" and random.random() < 0.25:
        levels = 1 - levels
    picture = cv2.LUT(picture, (255 * levels.clip(0, 1)).round().astype(np.uint8))
    if name != "depth" and random.random() < 0.4:
        noise = random.standard_normal((SIZE, SIZE, 1), np.float32) * random.uniform(0, 3 if name == "rgb" else 10)
        picture = cv2.add(picture, cv2.merge([noise] * 3), dtype=cv2.CV_8U)
    if name == "rgb" and random.random() < 0.4:
        _, jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(50, 95))])
        picture = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
    return picture


def draw_pair(scenes: list[dict[str, np.ndarray]], random: np.random.Generator) -> Pair:
    scene, names = (
        scenes[random.integers(len(scenes))],
        list(SHARES)[random.choice(len(SHARES), p=list(SHARES.values()))],
    )
    first, second = (degrade(scene[name], name, random) for name in names)
    return (cv2.flip(first, 1), cv2.flip(second, 1)) if random.random() < 0.5 else (first, second)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=1200)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--batch", type=int, default=8, help="pairs of views per step")
    options, device = parser.parse_args(), get_device()
    torch.manual_seed(0)
    rendered = prefetch(render_scene, range(options.scenes), device, processes=count_processes(device, SCENE_BYTES, 1))
    scenes = [scene for scene in tqdm(rendered, total=options.scenes) if not isinstance(scene, str)]

    def draw(step: int) -> Batch:
        random = np.random.default_rng(step)
        return draw_batch([draw_pair(scenes, random) for _ in range(options.batch)], random)

    refiner = Refiner().to(device)
    batches = (batch for batch in prefetch(draw, range(options.steps), device) if not isinstance(batch, str))
    losses = list(fit(refiner, batches.__next__, (step / options.steps for step in trange(options.steps)), RATE))
    save_refiner(SHIPPED, refiner)
    print(f"{SHIPPED}: loss {torch.stack(losses[-100:]).mean():.3f}")
