"""The metrics and PCA pictures as one page that needs no other file."""

import base64
import io
from importlib.resources import files

import jinja2
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from .features import MODELS, Example
from .metrics import Metrics
from .pca import pca_pictures


def render_report(metrics: Metrics, examples: list[Example]) -> str:
    scenes = [
        {"modalities": list(example.pictures), "input": [_data_url(picture) for picture in example.pictures.values()]}
        | {
            model: [_data_url(picture) for picture in pca_pictures(patches)]
            for model, patches in zip(MODELS, example.patches, strict=True)
        }
        for example in examples
    ]
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        metrics, metrics=metrics, examples=scenes
    )


def _data_url(picture: Tensor) -> str:
    file = io.BytesIO()
    to_pil_image(picture).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
