"""Each export beside stock transformers, from pixels to embeddings, on held-out scenes."""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from torch.nn import functional as F
from transformers import AutoModel

from omnivorous_hf import OmnivorousImageProcessor, export, load_scenes
from omnivorous_hf.data.previews import usable_pictures
from omnivorous_hf.hub.runtimes import FILE_NAMES, open_export

VARIANTS = ("onnx", "onnx-int8", "openvino", "openvino-int8")
SCENES, BATCH = 16, 4


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--data", help="with train and test splits (default: generated scenes)")
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=VARIANTS)
    options = parser.parse_args()
    scenes = list(usable_pictures(load_scenes(options.data, "test"), SCENES, 224, torch.device("cpu")))
    views = {name: torch.stack([scene[name] for scene in scenes]) for name in scenes[0]}
    pixels = OmnivorousImageProcessor().standardize(torch.cat(list(views.values())))

    def measure(run):
        run(pixels[:BATCH])
        began = time.perf_counter()
        tokens = torch.cat([torch.as_tensor(run(batch)[0]) for batch in pixels.split(BATCH)])
        return len(pixels) / (time.perf_counter() - began), tokens

    stock, exact = measure(AutoModel.from_pretrained(options.checkpoint))
    print(f"stock: {stock:.1f} images/s")
    for variant in options.only:
        format, _, int8 = variant.partition("-")
        with tempfile.TemporaryDirectory() as folder:
            record = export(options.checkpoint, folder, format, int8=bool(int8), data=options.data)
            runner = open_export(Path(folder, FILE_NAMES[format]))
            speed, tokens = measure(lambda batch, runner=runner: runner(batch.numpy()))
        print(f"{variant}: {speed:.1f} images/s, {speed / stock:.2f} times stock, {record['int8_share']:.0%} in int8")
        for name, ours, theirs in zip(views, tokens.chunk(len(views)), exact.chunk(len(views)), strict=True):
            cls, mean = (
                F.cosine_similarity(ours[:, i].mean(1), theirs[:, i].mean(1)).mean() for i in (slice(1), slice(1, None))
            )
            print(f"  {name}: cosine {cls:.4f} for CLS, {mean:.4f} for the patch mean", flush=True)


if __name__ == "__main__":
    main()
