"""The app's answers over loopback, upload and pictures included, beside stock transformers on the same files."""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from gradio_client import Client
from huggingface_hub import get_session
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from omnivorous_hf.app.page import build_app, launch

REQUESTS = 5
# The modalities of each request, and how many models stock transformers would run on them.
TABS = {"compare": (("rgb", "depth", "seg"), 2), "search": (("depth",), 1), "match": (("depth", "rgb"), 1)}

type Views = list[tuple[Path, str]]


def write_view(source: Path, folder: Path, width: int | None) -> Path:
    """Photos as JPEG, and maps as PNG. Depth is enlarged smoothly, which makes its file slow to read."""
    modality, image = source.parent.name, Image.open(source)
    if width:
        method = Image.Resampling.NEAREST if modality == "seg" else Image.Resampling.BILINEAR
        image = image.resize((width, width * image.height // image.width), method)
    target = folder / f"{modality}-{source.stem}.{'jpg' if modality == 'rgb' else 'png'}"
    image.save(target, quality=90, compress_level=1)
    return target


def median_seconds(request, scenes: list[Views]) -> float:
    seconds = []
    for views in scenes:
        began = time.perf_counter()
        request(views)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("data", type=Path, help="a folder with rgb/, depth/ and seg/")
    parser.add_argument("--width", type=int, help="enlarge the frames to this first, such as 4000")
    options = parser.parse_args()
    processor = AutoImageProcessor.from_pretrained(options.checkpoint, trust_remote_code=False)
    model, app = AutoModel.from_pretrained(options.checkpoint), build_app(options.checkpoint)
    launch(app, server_name="127.0.0.1", prevent_thread_lock=True, quiet=True)
    client = Client(app.local_url, verbose=False, analytics_enabled=False)

    @torch.inference_mode()
    def stock(models: int, views: Views) -> None:
        inputs = processor([Image.open(file).convert("RGB") for file, _ in views], return_tensors="pt")
        for _ in range(models):
            model(**inputs)

    def ask(tab: str, views: Views) -> None:
        files = [("files", (file.name, file.read_bytes())) for file, _ in views]
        uploads = get_session().post(f"{app.local_url}gradio_api/upload", files=files).json()
        slots = [{"name": "", "upload": path, "modality": view[1]} for path, view in zip(uploads, views, strict=True)]
        assert "<svg" in (answer := client.predict(slots, api_name=f"/{tab}")) or "<table" in answer, answer

    with tempfile.TemporaryDirectory() as scratch:
        files = {
            name: [write_view(file, Path(scratch), options.width) for file in sorted(folder.iterdir())[:REQUESTS]]
            for name, folder in ((name, options.data / name) for name in TABS["compare"][0])
        }
        for tab, (modalities, models) in TABS.items():
            scenes = [[(files[name][number], name) for name in modalities] for number in range(REQUESTS)]
            seconds = [median_seconds(request, scenes) for request in (partial(ask, tab), partial(stock, models))]
            print("{}: {:.2f} s; stock's features alone: {:.2f} s".format(tab, *seconds))


if __name__ == "__main__":
    main()
