"""A head with its backbone as one transformers model."""

import copy
from os import PathLike
from typing import Any

from transformers import AutoModelForImageClassification, PreTrainedConfig

from ..model.errors import InputError
from ..model.modeling_omnivorous import FORMAT_VERSION, OmnivorousDinov2Model, check_loaded, is_cached, loading_model
from .configuration_head import OmnivorousHeadConfig
from .fitting import Fitted
from .tasks import get_task

_ENCODER_ENTRIES = ("auto_map", "custom_pipelines", "architectures", "omnivorous", "_name_or_path")


def assemble(fitted: Fitted, backbone: OmnivorousDinov2Model) -> Any:
    stock = {key: value for key, value in backbone.config.to_dict().items() if key not in _ENCODER_ENTRIES}
    kept = {key: value for key, value in backbone.provenance.items() if key in ("license", "credit")}
    entry = {"omnivorous": kept | {"format_version": FORMAT_VERSION, "task": fitted.task.name}}
    if (fitted.task.name, fitted.config.head) == ("classification", "linear"):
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


def load_head(name: str | PathLike) -> Any:
    """With this package's classes: no code of the checkpoint runs."""
    with loading_model(name):
        stored, _ = PreTrainedConfig.get_config_dict(name)
        if "task" not in stored.get("omnivorous", {}):
            raise InputError(f"{name} is not a head. Make one with `omnivorous probe`.")
        is_ours = stored["model_type"] == OmnivorousHeadConfig.model_type
        model_class: Any = (
            get_task(stored["omnivorous"]["task"]).model_class if is_ours else AutoModelForImageClassification
        )
        model, report = model_class.from_pretrained(
            name, use_safetensors=True, output_loading_info=True, local_files_only=is_cached(name, "model.safetensors")
        )
    check_loaded(name, model, report)
    return model
