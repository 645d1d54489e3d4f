"""The widget examples of a card: views of one scene, and what the model makes of them."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from ..data.sources.generated.solids import VIEWS, generate_scene
from ..evaluation.pca import pca_pictures
from ..heads.modeling_head import head_outputs
from ..heads.values import coloured, values_at
from ..model.image_processing_omnivorous import OmnivorousImageProcessor
from ..model.modalities import PHOTO
from ..model.modeling_omnivorous import OmnivorousDinov2Model
from ..model.provenance import expects_painted_maps, provenance_of, trained_modalities, warn_if_untrained
from ..model.reading import channels_first, read_map
from .model_card import Widget

WIDGET = "widget"
MAX_VIEWS = 3

Views = dict[str, Tensor]  # as they were read


def picture_names(modality: str) -> tuple[str, str]:
    return f"{WIDGET}/{modality}.png", f"{WIDGET}/{modality}-output.png"


@torch.no_grad()
def encoder_widget(folder: Path, model: OmnivorousDinov2Model, scene: Views | None = None) -> list[Widget]:
    """The patch features as colours. By default the scene is a generated one."""
    pictures = _pictures(model, scene)
    pixels = model.processor.standardize(torch.stack(list(pictures.values())))
    tokens = model.tokens(pixels.to(model.device, model.dtype))
    colours = [to_pil_image(view) for view in pca_pictures(tokens[:, 1:].float().cpu())]
    return [
        _example(folder, modality, picture, output.resize(picture.shape[1:], Image.Resampling.NEAREST), scene)
        for (modality, picture), output in zip(pictures.items(), colours, strict=True)
    ]


@torch.no_grad()
def head_widget(
    folder: Path, model: Any, processor: OmnivorousImageProcessor, task: str, scene: Views | None = None
) -> list[Widget]:
    widget = []
    for modality, picture in _pictures(model, scene).items():
        outputs = head_outputs(model, processor.standardize(picture[None].to(model.device)), [modality])
        coarse = outputs.cpu() if task == "depth" else outputs[0].cpu()
        if task == "classification":
            best = coarse.softmax(0).topk(min(3, len(coarse)))
            labels = [model.config.id2label[index] for index in best.indices.tolist()]
            scores = [
                {"label": label, "score": round(score, 3)}
                for label, score in zip(labels, best.values.tolist(), strict=True)
            ]
            widget.append(_example(folder, modality, picture, scores, scene))
        else:
            values = values_at(task, coarse, picture.shape[1:]).permute(1, 2, 0).squeeze(2).numpy()
            widget.append(_example(folder, modality, picture, coloured(task, values), scene))
    return widget


def _pictures(model: Any, scene: Views | None) -> dict[str, Tensor]:
    """Of a generated scene, only the views that the model was trained on."""
    if scene is None:
        generated, trained = generate_scene(0), trained_modalities(model) or [PHOTO]
        views = [name for name in VIEWS if name in trained][:MAX_VIEWS]
        scene = {name: channels_first(read_map(generated[name], name)) for name in views}
    processor = OmnivorousImageProcessor(sensors=provenance_of(model).get("sensors"))
    photo = scene.get(PHOTO) if expects_painted_maps(model) else None
    for modality in scene:
        warn_if_untrained(model, modality, painted=photo is not None)
    return {name: processor.picture(values, name, photo) for name, values in scene.items()}


def _example(
    folder: Path, modality: str, picture: Tensor, output: Image.Image | list[dict[str, Any]], scene: Views | None
) -> Widget:
    (folder / WIDGET).mkdir(exist_ok=True)
    source, result = picture_names(modality)
    to_pil_image(picture).save(folder / source)
    if isinstance(output, Image.Image):
        output.save(folder / result)
    title = modality if scene else f"{modality}, generated"
    return {"src": source, "example_title": title, "output": output if isinstance(output, list) else {"url": result}}
