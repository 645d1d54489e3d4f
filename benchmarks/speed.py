"""Every interface beside a plain transformers loop, from files to results, each in a process of its own."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from safetensors.torch import load_file
from scoring import COMMAND
from torch.nn import functional as F

PRELUDE = """
import sys, pathlib, torch
model, folder, output, size = *sys.argv[1:4], int(sys.argv[4])
files = sorted(map(str, pathlib.Path(folder).iterdir()))
"""
SAVE = "\nfrom safetensors.torch import save_file; save_file({'embeddings': vectors}, output)"
STOCK = """
from PIL import Image
from transformers import AutoImageProcessor, AutoModel
sizes = {"size": {"shortest_edge": size}, "crop_size": {"height": size, "width": size}}
processor = AutoImageProcessor.from_pretrained(model, trust_remote_code=False, **sizes)
model = AutoModel.from_pretrained(model)
vectors = []
with torch.inference_mode():
    for start in range(0, len(files), 8):
        inputs = processor([Image.open(file).convert("RGB") for file in files[start : start + 8]], return_tensors="pt")
        vectors.append(model(**inputs).last_hidden_state[:, 1:].mean(1))
vectors = torch.cat(vectors)
"""
SCRIPTS = {
    "python": "from omnivorous_hf import Encoder; vectors = Encoder(model, size=size)(files)",
    "pipeline": """
from transformers import pipeline
vectors = torch.tensor(pipeline("omnivorous-embedding", model=model, trust_remote_code=True)(files))
""",
    "handler": """
import base64, runpy
handler = runpy.run_path(f"{model}/handler.py")["EndpointHandler"](model)
encoded = [base64.b64encode(open(file, "rb").read()).decode() for file in files]
vectors = torch.tensor([v for at in range(0, len(files), 32) for v in handler({"inputs": encoded[at : at + 32]})])
""",
}
INTERFACES = ("embed", *SCRIPTS, "predict")


def timed(*command: object) -> float:
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - began


def write_photos(photos: list[Path], folder: Path, count: int, width: int | None) -> None:
    folder.mkdir()
    for number in range(count):
        photo, target = photos[number % len(photos)], folder / f"{number:06}.jpg"
        if width:
            with Image.open(photo) as image:
                image.convert("RGB").resize((width, width * image.height // image.width)).save(target, quality=90)
        else:
            target.symlink_to(photo.resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("photos", type=Path, help="a folder, whose files are repeated as needed")
    parser.add_argument("--counts", type=int, nargs="+", default=[1, 2000])
    parser.add_argument("--width", type=int, help="enlarge the photos to this first, such as 4000")
    parser.add_argument("--head", help="to time `predict` too; the loop beside it only embeds")
    parser.add_argument("--only", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--size", type=int, default=224, help="the model's; only `embed` and `python` take another")
    options = parser.parse_args()
    size = options.size
    if size != 224:
        options.only = [name for name in options.only if name in ("embed", "python")]
    print(f"--help: {timed(*COMMAND, '--help'):.2f} s")
    for count in options.counts:
        with tempfile.TemporaryDirectory() as scratch:
            folder, outputs = Path(scratch, "photos"), {name: Path(scratch, name) for name in ("stock", *INTERFACES)}
            write_photos(sorted(options.photos.iterdir()), folder, count, options.width)
            commands = {
                name: (sys.executable, "-c", PRELUDE + code + SAVE, options.checkpoint, folder, outputs[name], size)
                for name, code in (SCRIPTS | {"stock": STOCK}).items()
            }
            commands["embed"] = (
                *COMMAND,
                "embed",
                options.checkpoint,
                folder,
                "--output",
                outputs["embed"],
                "--size",
                size,
            )
            commands["predict"] = (*COMMAND, "predict", options.head, folder, "--output", outputs["predict"])
            stock = timed(*commands["stock"])
            print(f"{count} files, stock: {stock:.1f} s", flush=True)
            for name in (name for name in options.only if name != "predict" or options.head):
                seconds = timed(*commands[name])
                print(
                    f"  {name}: {seconds:.1f} s, {stock / seconds:.2f} times stock{agreement(outputs, name)}",
                    flush=True,
                )


def agreement(outputs: dict[str, Path], name: str) -> str:
    if name == "predict":
        return ""
    cosines = F.cosine_similarity(*(load_file(outputs[key])["embeddings"] for key in ("stock", name)))
    return f", cosine {cosines.mean():.4f} (lowest {cosines.min():.4f})"


if __name__ == "__main__":
    main()
