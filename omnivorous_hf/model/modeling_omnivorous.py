"""DINOv2 as a frozen trunk and a trainable adapter, with a teacher on request. The weights keep their stock names."""

import copy
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from transformers import Dinov2Model, Dinov2WithRegistersModel, PretrainedConfig

from .errors import InputError
from .image_processing_omnivorous import OmnivorousImageProcessor
from .loading import HUB_ARGUMENTS, loading_model, locate, origin_of, read_config, split_revision
from .modalities import register_sensors
from .provenance import (
    FORMAT_VERSION,
    check_provenance,
    expects_painted_maps,
    processor_settings,
    provenance_of,
    recover_modalities,
    warn_if_untrained,
    without_local_paths,
)

PIPELINES = {
    "omnivorous-embedding": {"impl": "pipeline_omnivorous.OmnivorousPipeline", "pt": ["AutoModel"], "type": "image"}
}
POOLINGS = ("patch_mean", "cls")
_PUSH_ARGUMENTS = ("repo_id", "private", "token", "commit_message", "create_pr")

if TYPE_CHECKING:
    _Backbone = Any
else:
    _Backbone = object


def first_patch_of(config: PretrainedConfig) -> int:
    """Where the patches start among the tokens: after CLS and any registers."""
    return 1 + getattr(config, "num_register_tokens", 0)


def drop_registers(tokens: Tensor, first_patch: int) -> Tensor:
    """CLS, then the patches."""
    return torch.cat([tokens[:, :1], tokens[:, first_patch:]], dim=1) if first_patch > 1 else tokens


def pool(tokens: Tensor, pooling: str) -> Tensor:
    """One vector per picture, from tokens (..., 1 + patches, width)."""
    if pooling not in POOLINGS:
        raise InputError(f"unknown pooling {pooling!r}. Choose from {', '.join(POOLINGS)}.")
    return tokens[..., 0, :] if pooling == "cls" else tokens[..., 1:, :].mean(-2)


class Teacher(nn.Module):
    """The frozen original. It has a trunk of its own only where the student's differs from it."""

    def __init__(self, top: nn.Sequential, trunk: nn.Module | None, first_patch: int, origin: dict[str, Any]) -> None:
        super().__init__()
        self.top, self.trunk, self.first_patch, self.origin = top, trunk, first_patch, origin
        self.requires_grad_(False).eval()

    def forward(self, pixel_values: Tensor, hidden: Tensor) -> Tensor:
        """Tokens for these pixels, given what the student's trunk made of them."""
        return self.top(hidden if self.trunk is None else self.trunk(pixel_values))


def check_loaded(name: str | PathLike, model: Any, report: dict[str, Any]) -> None:
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} weights, such as {missing[0]}. Use a whole DINOv2 model.")
    check_provenance(entry := provenance_of(model), name)
    register_sensors(entry.get("sensors", {}))


class _Omnivorous(_Backbone):
    _auto_class = "AutoModel"

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | PathLike | None, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, but a missing weight is an error, never a random one. Takes `org/name@revision`."""
        wants_report, name = kwargs.pop("output_loading_info", False), None
        if pretrained_model_name_or_path:
            name, kwargs["revision"] = split_revision(pretrained_model_name_or_path, kwargs.get("revision"))
        model, report = super().from_pretrained(name, *args, output_loading_info=True, **kwargs)
        check_loaded(name or "the model", model, report)
        model.origin = origin_of(name, kwargs["revision"], kwargs.get("cache_dir")) if name else {}
        if name:
            recover_modalities(model.provenance, name, **{key: kwargs[key] for key in HUB_ARGUMENTS if key in kwargs})
        return (model, report) if wants_report else model

    def save_pretrained(self, save_directory: str | PathLike, *args: Any, **kwargs: Any) -> None:
        """As in transformers, with the pipeline and, unless the folder has one already, the processor."""
        pushes = kwargs.pop("push_to_hub", False)
        hub = {key: kwargs.pop(key) for key in _PUSH_ARGUMENTS if key in kwargs}
        self.config.custom_pipelines = copy.deepcopy(PIPELINES)
        super().save_pretrained(save_directory, *args, **kwargs)
        if kwargs.get("is_main_process", True) and not Path(save_directory, "preprocessor_config.json").exists():
            self.processor.save_pretrained(save_directory)
        if pushes:
            self.push_to_hub(hub.pop("repo_id", Path(save_directory).name), **hub)

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, token: str | None = None, **kwargs: Any) -> str:
        """With the processor and no local path, and private unless `private=False`.

        This is `omnivorous_hf.push_to_hub`, which adds a card, unless the call needs transformers' own.
        """
        if find_spec("omnivorous_hf") and "/" in repo_id and not kwargs:
            return import_module("omnivorous_hf").push_to_hub(self, repo_id, public=private is False, token=token)
        published = copy.copy(self)
        published.config = copy.deepcopy(self.config)
        published.provenance.update(without_local_paths(self.provenance))
        return super(_Omnivorous, published).push_to_hub(repo_id, private=private is not False, token=token, **kwargs)

    @property
    def provenance(self) -> dict[str, Any]:
        """The config's `omnivorous` entry, such as the teacher and the trained modalities. Empty for a stock model."""
        return provenance_of(self)

    @property
    def expects_painted_maps(self) -> bool:
        """True for the authors' weights, until they are trained further: give the processor `photos=`."""
        return expects_painted_maps(self)

    def warn_if_untrained(self, modality: str, painted: bool = False) -> None:
        """Log, once for each modality, that such views are new to this model. `painted` maps have a photo's colours."""
        warn_if_untrained(self, modality, painted)

    @property
    def frozen_blocks(self) -> int:
        blocks = self.config.num_hidden_layers
        return self.provenance.get("frozen_blocks", blocks - max(1, blocks // 3))

    @property
    def trunk(self) -> nn.Module:
        """Pixels to the hidden states that student and teacher share."""
        return self._split(self.frozen_blocks)[0]

    @property
    def adapter(self) -> nn.Sequential:
        """Those hidden states to tokens: the upper blocks and the final norm."""
        return self._split(self.frozen_blocks)[1]

    @property
    def first_patch(self) -> int:
        return first_patch_of(self.config)

    @property
    def processor(self) -> OmnivorousImageProcessor:
        return OmnivorousImageProcessor(**processor_settings(self))

    def tokens(self, pixel_values: Tensor) -> Tensor:
        """CLS, then the patches."""
        return drop_registers(self.adapter(self.trunk(pixel_values)), self.first_patch)

    def prepare_training(self, frozen_blocks: int | None = None) -> None:
        """Let only the adapter learn, and record the teacher so that later training anchors to the same one."""
        frozen = self.frozen_blocks if frozen_blocks is None else frozen_blocks
        if not 0 <= frozen < self.config.num_hidden_layers:
            raise InputError(f"frozen_blocks must be from 0 to {self.config.num_hidden_layers - 1}, not {frozen}.")
        current = {"format_version": FORMAT_VERSION, "frozen_blocks": frozen}
        self.config.omnivorous = getattr(self, "origin", {}) | self.provenance | current
        self.requires_grad_(False)
        self.adapter.requires_grad_(True)

    def load_teacher(self, name: str | None = None) -> Teacher:
        """A frozen copy of the model that this one was trained from, or of `name`. A stock model is its own."""
        recorded = self.provenance.get("teacher")
        if name is None and self.provenance.get("teacher_withheld"):
            raise InputError("this model's teacher was a local folder, whose path was not published. Pass --teacher.")
        if name is None and recorded is None:
            return self.as_teacher()
        original = load_model(name or str(recorded), None if name else self.provenance.get("teacher_revision"))
        register_sensors(self.provenance.get("sensors", {}))  # over any of the teacher's
        if original._interface() != self._interface():
            raise InputError(f"the teacher {name} differs from the model in width, patch size or pixel statistics.")
        trunk, top = original.to(self.device, self.dtype)._split(self.frozen_blocks)
        theirs, ours = list(trunk.parameters()), list(self.trunk.parameters())
        shared = len(theirs) == len(ours) and all(map(torch.equal, theirs, ours))
        return Teacher(top, None if shared else trunk, original.first_patch, original.origin)

    def as_teacher(self) -> Teacher:
        return Teacher(copy.deepcopy(self.adapter), None, self.first_patch, getattr(self, "origin", {}))

    def _interface(self) -> tuple[Any, ...]:
        return self.config.hidden_size, self.config.patch_size, self.provenance.get("pixel_statistics")

    def _split(self, block: int) -> tuple[nn.Sequential, nn.Sequential]:
        layers = list(self.encoder.layer)
        return nn.Sequential(self.embeddings, *layers[:block]), nn.Sequential(*layers[block:], self.layernorm)


class OmnivorousDinov2Model(_Omnivorous, Dinov2Model):
    """A `Dinov2Model` that can also run its trunk, its adapter and its teacher apart.

    ```python
    model = OmnivorousDinov2Model.from_pretrained("facebook/dinov2-small")
    teacher = model.load_teacher()
    hidden = model.trunk(pixel_values)
    student_tokens, teacher_tokens = model.adapter(hidden), teacher(pixel_values, hidden)
    ```
    """


class OmnivorousDinov2WithRegistersModel(_Omnivorous, Dinov2WithRegistersModel):
    """The same for DINOv2 with registers."""


_CLASSES: dict[str, Any] = {
    "dinov2": OmnivorousDinov2Model,
    "dinov2_with_registers": OmnivorousDinov2WithRegistersModel,
}

# transformers finds the renaming of stored keys by class name; a subclass would get random attention weights.
with suppress(ImportError):  # Inference Endpoints may run transformers 4, which renames nothing
    from transformers.conversion_mapping import (
        get_checkpoint_conversion_mapping,
        register_checkpoint_conversion_mapping,
    )

    for _type, _class in _CLASSES.items():
        _stock = _class.__bases__[-1].__name__
        if _mapping := get_checkpoint_conversion_mapping(_stock) or get_checkpoint_conversion_mapping(_type):
            register_checkpoint_conversion_mapping(_class.__name__, _mapping, overwrite=True)


def load_model(name: str | PathLike, revision: str | None = None) -> OmnivorousDinov2Model:
    """Any DINOv2, with or without registers, in float32 with fused attention. Runs no remote code."""
    with loading_model(name):
        kind = read_config(name, revision).get("model_type", "missing")
        if kind not in _CLASSES:
            raise InputError(f"{name} is no DINOv2 encoder: its type is {kind}. Use one, such as facebook/dinov2-base.")
        model = _CLASSES[kind].from_pretrained(
            **locate(name, "model.safetensors", revision),
            dtype=torch.float32,
            attn_implementation="sdpa",
            use_safetensors=True,
        )
        _ = model.processor  # refuses damaged pixel statistics
    return model
