"""The widget examples of a card: views of a few scenes, and what the model makes of them."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from ..data.generated import VIEWS, generated_pictures
from ..evaluation.features import Pictures, extract_features
from ..evaluation.figures import compute_figures, headline
from ..evaluation.pictures import pca_pictures
from ..heads.values import coloured, values_at
from ..model.image_processing_omnivorous import OmnivorousImageProcessor
from ..model.modeling_omnivorous import OmnivorousDinov2Model, Teacher
from .card import Measured, Widget

WIDGET = "widget"
SCENES, MOST_VIEWS = 3, 3


def picture_names(modality: str) -> tuple[str, str]:
    return f"{WIDGET}/{modality}.png", f"{WIDGET}/{modality}-output.png"


def show_encoder(
    folder: Path,
    model: OmnivorousDinov2Model,
    teacher: Teacher | None,
    modalities: Collection[str],
    scenes: Sequence[Pictures] = (),
) -> tuple[list[Widget], Measured]:
    """PCA pictures of the first scene, and figures from all. By default the scenes are generated ones."""
    views = [name for name in VIEWS if name in modalities][:MOST_VIEWS]
    drawn = scenes or [generated_pictures(seed, views if len(views) > 1 else VIEWS[:2]) for seed in range(SCENES)]
    features = extract_features(model, teacher or model.as_teacher(), drawn)
    first = features.examples[0]
    widget = [
        _example(folder, modality, picture, to_pil_image(colours).resize(picture.shape[1:], Image.Resampling.NEAREST))
        for (modality, picture), colours in zip(first.pictures.items(), pca_pictures(first.patches[0]), strict=True)
    ]
    # Among so few scenes retrieval says nothing, and without a teacher nor does fidelity.
    meaningless = ("r1",) if teacher else ("r1", "fidelity")
    figures = headline(compute_figures(features)) if len(drawn) > 1 else {}
    kept = {name: value for name, value in figures.items() if not name.startswith(meaningless)}
    return widget, Measured(f"{len(drawn)} generated scenes", kept)


@torch.no_grad()
def show_head(
    folder: Path, model: Any, processor: OmnivorousImageProcessor, task: str, scene: Pictures | None = None
) -> list[Widget]:
    widget = []
    for modality, picture in (scene or generated_pictures(0, VIEWS[:2])).items():
        [outputs] = model(processor.standardize(picture[None].to(model.device))).values()
        coarse = outputs.cpu() if task == "depth" else outputs[0].cpu()
        if task == "classification":
            best = coarse.softmax(0).topk(min(3, len(coarse)))
            labels = [model.config.id2label[index] for index in best.indices.tolist()]
            scores = [
                {"label": label, "score": round(score, 3)}
                for label, score in zip(labels, best.values.tolist(), strict=True)
            ]
            widget.append(_example(folder, modality, picture, scores))
        else:
            values = values_at(task, coarse, picture.shape[1:]).permute(1, 2, 0).squeeze(2).numpy()
            widget.append(_example(folder, modality, picture, coloured(task, values)))
    return widget


def _example(folder: Path, modality: str, picture: Tensor, output: Image.Image | list[dict[str, Any]]) -> Widget:
    (folder / WIDGET).mkdir(exist_ok=True)
    source, result = picture_names(modality)
    to_pil_image(picture).save(folder / source)
    if isinstance(output, Image.Image):
        output.save(folder / result)
    return {"src": source, "example_title": modality, "output": output if isinstance(output, list) else {"url": result}}
