"""The files of a Space. It carries the package and the model, so it needs no index and no token."""

import json
from importlib.metadata import requires, version
from importlib.util import find_spec
from pathlib import Path

from huggingface_hub import SpaceCardData

from ..bundled import bundled_files
from ..model.errors import InputError
from .client import Files

APP = """from omnivorous_hf.hub.app import build_app, launch

launch(build_app("model"))
"""


def space_files(checkpoint: Files, repository: str) -> Files:
    if find_spec("gradio") is None:
        raise InputError("a Space needs the web app: pip install 'omnivorous-hf[app]'")
    config = checkpoint["config.json"]
    if "task" in json.loads(config if isinstance(config, bytes) else config.read_bytes()).get("omnivorous", {}):
        raise InputError("a Space shows an encoder, and this is a head. Push it without --space.")
    package = Path(__file__).parents[1]
    code = [path for suffix in ("py", "html") for path in package.rglob(f"*.{suffix}") if "_bundled" not in path.parts]
    metadata = SpaceCardData(
        title="Omnivorous DINOv2",
        sdk="gradio",
        sdk_version=version("gradio"),
        python_version="3.11",
        app_file="app.py",
        models=[repository],
    )
    requirements = [line for line in requires("omnivorous-hf") or () if "extra ==" not in line]
    return {
        "README.md": f"---\n{metadata.to_yaml()}\n---\n".encode(),
        "app.py": APP.encode(),
        "requirements.txt": "\n".join([*requirements, ""]).encode(),
        **{path.relative_to(package.parent).as_posix(): path for path in sorted(code)},
        **{f"{package.name}/_bundled/{name}": path for name, path in bundled_files().items()},
        **{f"model/{name}": content for name, content in checkpoint.items()},
    }
