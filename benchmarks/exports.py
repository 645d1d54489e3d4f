"""Each raw export beside stock transformers, from a sensor's frames to vectors, one frame at a time."""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F
from transformers import AutoImageProcessor, AutoModel

from omnivorous_hf import Encoder, export
from omnivorous_hf.exporting.runtimes import FILE_NAMES, open_export

VARIANTS = ("onnx", "onnx-int8", "openvino", "openvino-int8")
FRAMES, TURN = 32, 8
PAUSE = 0.2  # seconds, in which the other runtime's threads stop spinning


def timed(run, frames):
    time.sleep(PAUSE)
    began = time.perf_counter()
    outputs = [run(frame) for frame in frames]
    return (time.perf_counter() - began) / len(frames), outputs


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("frames", type=Path, help="a folder of one modality")
    parser.add_argument("--modality", default="depth")
    parser.add_argument("--data", help="to calibrate on (default: generated scenes)")
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--keep", type=Path, help="a folder for the exports; those already in it are used")
    options = parser.parse_args()
    files = sorted(options.frames.iterdir())
    files = files[:: max(1, len(files) // FRAMES)][:FRAMES]
    frames = [np.asarray(Image.open(file), np.float32) for file in files]
    exact = Encoder(options.checkpoint, device="cpu")(files, options.modality)
    model = AutoModel.from_pretrained(options.checkpoint)
    processor = AutoImageProcessor.from_pretrained(options.checkpoint, trust_remote_code=False)

    def stock(frame):
        picture = Image.fromarray((frame * (255 / frame.max())).astype(np.uint8)).convert("RGB")
        return model(**processor(picture, return_tensors="pt")).last_hidden_state[:, 1:].mean(1)

    for variant in options.only:
        format, _, int8 = variant.partition("-")
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(options.keep or scratch, f"{options.modality}-{variant}", FILE_NAMES[format])
            if not file.exists():
                settings = {"int8": bool(int8), "modality": options.modality, "data": options.data}
                export(options.checkpoint, file.parent, format, raw=True, **settings)
            began = time.perf_counter()
            (ours := open_export(file))(frames[0])
            start = time.perf_counter() - began
            stock(frames[0])
            # In turns, so that a busy machine slows both alike.
            turns = [partial(timed, frames=frames[at : at + TURN]) for at in range(0, len(frames), TURN)]
            stock_turns, our_turns = zip(*((turn(stock), turn(ours)) for turn in turns), strict=True)
        theirs, seconds = (statistics.median(turn[0] for turn in side) for side in (stock_turns, our_turns))
        vectors = np.concatenate([outputs[2] for _, turn in our_turns for outputs in turn])
        cosines = F.cosine_similarity(torch.from_numpy(vectors), exact)
        print(
            f"{variant}: {1 / seconds:.1f} frames/s, {theirs / seconds:.2f} times stock's {1 / theirs:.1f}; "
            f"cosine {cosines.mean():.4f} (lowest {cosines.min():.4f}); {start:.2f} s to load and answer once",
            flush=True,
        )


if __name__ == "__main__":
    main()
