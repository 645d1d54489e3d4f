"""Post-train DINOv2 so that photos, depth, masks and other views of a scene get the same features."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .data.sources import Source, load_scenes
    from .evaluation.retrieval import Retrieval
    from .evaluation.run import evaluate
    from .model.errors import InputError
    from .model.image_processing_omnivorous import OmnivorousImageProcessor
    from .model.modalities import Modality, register_modality
    from .model.modeling_omnivorous import OmnivorousDinov2Model, OmnivorousDinov2WithRegistersModel
    from .model.reading import read_map
    from .training.recipe import Recipe, load_recipe
    from .training.run import train

__all__ = [
    "InputError",
    "Modality",
    "OmnivorousDinov2Model",
    "OmnivorousDinov2WithRegistersModel",
    "OmnivorousImageProcessor",
    "Recipe",
    "Retrieval",
    "Source",
    "evaluate",
    "load_recipe",
    "load_scenes",
    "read_map",
    "register_modality",
    "train",
]

# Imported on first use: `--help` needs no torch, and the model needs no training code.
_MODULES = {
    "data.sources": ("Source", "load_scenes"),
    "evaluation.retrieval": ("Retrieval",),
    "evaluation.run": ("evaluate",),
    "model.errors": ("InputError",),
    "model.image_processing_omnivorous": ("OmnivorousImageProcessor",),
    "model.modalities": ("Modality", "register_modality"),
    "model.modeling_omnivorous": ("OmnivorousDinov2Model", "OmnivorousDinov2WithRegistersModel"),
    "model.reading": ("read_map",),
    "training.recipe": ("Recipe", "load_recipe"),
    "training.run": ("train",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
