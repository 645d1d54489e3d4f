"""Post-train DINOv2 so that photos, depth, masks and other views of a scene get the same features."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .data.labelled import Labels
    from .data.sources import Source, load_scenes
    from .evaluation.metric import Retrieval
    from .evaluation.run import evaluate
    from .heads.predicting import Predictor, predict
    from .hub.export import export
    from .hub.official import import_official
    from .hub.push import push_to_hub
    from .indexing.encoder import Encoder
    from .indexing.index import Index
    from .indexing.run import embed, search
    from .model.errors import InputError
    from .model.image_processing_omnivorous import OmnivorousImageProcessor
    from .model.modalities import Modality, register_modality
    from .model.modeling_omnivorous import OmnivorousDinov2Model, OmnivorousDinov2WithRegistersModel
    from .model.reading import read_map
    from .training.probe import probe
    from .training.recipe import Recipe, load_recipe
    from .training.run import train
    from .training.sweep import sweep

__all__ = [
    "Encoder",
    "Index",
    "InputError",
    "Labels",
    "Modality",
    "OmnivorousDinov2Model",
    "OmnivorousDinov2WithRegistersModel",
    "OmnivorousImageProcessor",
    "Predictor",
    "Recipe",
    "Retrieval",
    "Source",
    "embed",
    "evaluate",
    "export",
    "import_official",
    "load_recipe",
    "load_scenes",
    "predict",
    "probe",
    "push_to_hub",
    "read_map",
    "register_modality",
    "search",
    "sweep",
    "train",
]

# Imported on first use: `--help` needs no torch, and the model needs no training code.
_MODULES = {
    "data.labelled": ("Labels",),
    "data.sources": ("Source", "load_scenes"),
    "evaluation.metric": ("Retrieval",),
    "evaluation.run": ("evaluate",),
    "heads.predicting": ("Predictor", "predict"),
    "hub.export": ("export",),
    "hub.official": ("import_official",),
    "hub.push": ("push_to_hub",),
    "indexing.encoder": ("Encoder",),
    "indexing.index": ("Index",),
    "indexing.run": ("embed", "search"),
    "model.errors": ("InputError",),
    "model.image_processing_omnivorous": ("OmnivorousImageProcessor",),
    "model.modalities": ("Modality", "register_modality"),
    "model.modeling_omnivorous": ("OmnivorousDinov2Model", "OmnivorousDinov2WithRegistersModel"),
    "model.reading": ("read_map",),
    "training.probe": ("probe",),
    "training.recipe": ("Recipe", "load_recipe"),
    "training.run": ("train",),
    "training.sweep": ("sweep",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
