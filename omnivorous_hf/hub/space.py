"""The web app as a Space. It carries the package. The Hub mounts the model, so not even a private one needs a token."""

import re
from importlib.metadata import metadata, requires, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from huggingface_hub import SpaceCardData, Volume

from ..checkpoints.adapters import SHIPPED
from ..checkpoints.saving import checkpoint_files
from ..model.errors import InputError
from ..utils.bundled import bundled_files
from .client import Files, Repository

MODEL, TEACHER = "/mnt/model", "/mnt/teacher"
# A Space is built with its own bounds on these, such as gradio[mcp]'s on pydantic, which ours would contradict.
BOUNDED_BY_SPACES = re.compile(r"^(pydantic|torch|torchvision)>=.*")
APP = """from omnivorous_hf.app.page import build_app, launch

launch(build_app({model!r}, teacher={teacher!r}))
"""


def space_files(provenance: dict[str, Any], repository: str) -> Files:
    if find_spec("gradio") is None:
        raise InputError("a Space needs the web app: pip install 'omnivorous-hf[app]'")
    if "task" in provenance:
        raise InputError("a Space shows an encoder, and this is a head. Push it without --space.")
    package = Path(__file__).parents[1]
    code = [
        path
        for suffix in ("py", "pyi", "html", "css", "js", "safetensors")
        for path in package.rglob(f"*.{suffix}")
        if "_bundled" not in path.parts and path.parent != SHIPPED  # a Space has its own model
    ]
    card = SpaceCardData(
        title="Omnivorous DINOv2",
        sdk="gradio",
        sdk_version=version("gradio"),
        python_version=metadata("omnivorous-hf")["Requires-Python"].removeprefix(">="),
        app_file="app.py",
        models=[repository],
    )
    needed = [BOUNDED_BY_SPACES.sub(r"\1", line) for line in requires("omnivorous-hf") or () if "extra ==" not in line]
    return {
        "README.md": f"---\n{card.to_yaml()}\n---\n".encode(),
        "app.py": APP.format(model=MODEL, teacher=TEACHER if provenance.get("teacher") else None).encode(),
        "requirements.txt": "\n".join([*needed, ""]).encode(),
        **{path.relative_to(package.parent).as_posix(): path for path in sorted(code)},
        **{f"{package.name}/_bundled/{name}": path for name, path in bundled_files().items()},
    }


def push_space(files: Files, model: Repository, commit: str, provenance: dict[str, Any]) -> str:
    """Under the model's name, and no more public than it. The Space stays at this commit, which its code can read."""
    sources = {MODEL: (model.name, commit), TEACHER: (provenance.get("teacher"), provenance.get("teacher_revision"))}
    volumes = [
        Volume(type="model", source=name, revision=revision, mount_path=path)
        for path, (name, revision) in sources.items()
        if name
    ]
    space = Repository(model.name, model.public, str(model.api.token), "space")
    try:
        space.commit(files, outdated=[f"model/{name}" for name in checkpoint_files()])
        space.mount(volumes)
    except InputError as error:
        raise InputError(f"the model is at {model.url}, but not its Space: {error}") from error
    return space.url
