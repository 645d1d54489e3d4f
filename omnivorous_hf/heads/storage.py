"""A head with its backbone as one transformers model."""

import copy
from os import PathLike
from typing import Any

from transformers import AutoModelForImageClassification

from ..model.errors import InputError
from ..model.image_processing_omnivorous import OmnivorousImageProcessor
from ..model.loading import loading_model, locate, origin_of, read_config
from ..model.modalities import PHOTO
from ..model.modeling_omnivorous import OmnivorousDinov2Model, check_loaded
from ..model.provenance import FORMAT_VERSION, check_provenance, knows_modality, trained_modalities
from .configuration_head import OmnivorousHeadConfig
from .fitting import FittedHead
from .tasks import get_task

_ENCODER_ENTRIES = ("auto_map", "custom_pipelines", "architectures", "omnivorous", "_name_or_path")
_LISTS = {"inputs": str, "adapted": str, "ignore": int}


def assemble(fitted: FittedHead, backbone: OmnivorousDinov2Model, **remembered: Any) -> Any:
    """`remembered` goes into the config's `omnivorous` entry."""
    stock = {key: value for key, value in backbone.config.to_dict().items() if key not in _ENCODER_ENTRIES}
    kept = {key: value for key, value in backbone.provenance.items() if key in ("license", "credit", "sensors")}
    entry = {"omnivorous": kept | remembered | {"format_version": FORMAT_VERSION, "task": fitted.task.name}}
    if (fitted.task.name, fitted.config.head, fitted.config.fused) == ("classification", "linear", 1):
        names = {"id2label": fitted.config.id2label, "label2id": fitted.config.label2id}
        model = AutoModelForImageClassification.from_config(type(backbone.config)(**stock | names | entry))
        model.classifier = fitted.head.layers
    else:
        config = copy.deepcopy(fitted.config)
        config.update(entry | {"backbone_config": type(backbone.config)(**stock)})
        model = fitted.task.model_class(config)
        model.head = fitted.head
    model.base_model.load_state_dict(backbone.state_dict())
    return model.to(backbone.device).eval()


def record_training(head: Any, backbone: OmnivorousDinov2Model, modality: str) -> None:
    """A head takes the modalities that it was fitted on, and whichever its backbone aligns with the first."""
    head.config.omnivorous["painted_maps"] = backbone.expects_painted_maps and modality == PHOTO
    if (aligned := trained_modalities(backbone)) is not None:
        others = aligned if knows_modality(aligned, modality) else []
        head.config.omnivorous["modalities"] = list(
            dict.fromkeys([modality, *head.config.omnivorous["adapted"], *others])
        )


def load_head(name: str | PathLike) -> Any:
    """With this package's classes, and its processor as `.processor`: no code of the checkpoint runs."""
    with loading_model(name):
        stored = read_config(name)
        check_provenance(entry := stored.get("omnivorous", {}), name)
        if "task" not in entry:
            raise InputError(f"{name} is not a head. Make one with `omnivorous probe`.")
        for key, kind in _LISTS.items():
            if not isinstance(listed := entry.get(key, []), list) or not all(isinstance(x, kind) for x in listed):
                raise InputError(f"`{key}` in the config.json of {name} is damaged. Restore the file.")
        is_ours = stored["model_type"] == OmnivorousHeadConfig.model_type
        model_class: Any = get_task(entry["task"]).model_class if is_ours else AutoModelForImageClassification
        where = locate(name, "model.safetensors")
        model, report = model_class.from_pretrained(**where, use_safetensors=True, output_loading_info=True)
    check_loaded(name, model, report)
    model.processor, model.provenance = load_processor(name), model.config.omnivorous
    model.origin = origin_of(where["pretrained_model_name_or_path"], where["revision"], None)
    return model


def is_head(name: str | PathLike) -> bool:
    check_provenance(entry := read_config(name).get("omnivorous", {}), name)
    return "task" in entry


def class_names(model: Any) -> list[str]:
    """Of a stored head, by id. Empty if it has no classes, or only their numbers."""
    has_classes = model.config.omnivorous["task"] in ("segmentation", "classification")
    names = [name for _, name in sorted(model.config.id2label.items())] if has_classes else []
    is_numbered = model.config.omnivorous["task"] == "segmentation" and names == list(map(str, range(len(names))))
    return [] if is_numbered else names


def load_processor(name: str | PathLike) -> OmnivorousImageProcessor:
    """The one that was saved with a head or an encoder."""
    with loading_model(name):
        return OmnivorousImageProcessor.from_pretrained(**locate(name, "preprocessor_config.json"))
