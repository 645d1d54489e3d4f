"""DINOv2 as a frozen trunk and a trainable adapter, with a teacher on request. The weights keep their stock names."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn
from transformers import Dinov2Model, Dinov2WithRegistersModel, PreTrainedConfig
from transformers.conversion_mapping import get_checkpoint_conversion_mapping, register_checkpoint_conversion_mapping

from .errors import InputError, first_line
from .image_processing_omnivorous import OmnivorousImageProcessor

FORMAT_VERSION = 1
POOLINGS = ("patch_mean", "cls")

if TYPE_CHECKING:
    _Backbone = Any
else:
    _Backbone = object


def first_patch_of(config: PreTrainedConfig) -> int:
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


def _origin(name: str | Path, revision: str | None, cache_dir: str | None) -> dict[str, str | None]:
    """What finds these same weights again, as a teacher."""
    if Path(name).is_dir():
        return {"teacher": str(Path(name).resolve()), "teacher_revision": None}
    cached = try_to_load_from_cache(str(name), "config.json", cache_dir, revision)
    revision = Path(cached).parent.name if isinstance(cached, str) else revision
    stock = {"license": "apache-2.0"} if str(name).startswith("facebook/dinov2") else {}
    return {"teacher": str(name), "teacher_revision": revision} | stock


def check_loaded(name: str | PathLike, model: Any, report: dict[str, Any]) -> None:
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} lacks {len(missing)} weights, such as {missing[0]}. Use a whole DINOv2 model.")
    if getattr(model.config, "omnivorous", {}).get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{name} was written by a newer omnivorous-hf. Upgrade the package.")


class _Omnivorous(_Backbone):
    _auto_class = "AutoModel"

    @classmethod
    def from_pretrained(cls, name: str | Path, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, but a missing weight is an error, never a random one."""
        wants_report = kwargs.pop("output_loading_info", False)
        model, report = super().from_pretrained(name, *args, output_loading_info=True, **kwargs)
        check_loaded(name, model, report)
        model.origin = _origin(name, kwargs.get("revision"), kwargs.get("cache_dir")) if name else {}
        return (model, report) if wants_report else model

    @property
    def provenance(self) -> dict[str, Any]:
        """The config's `omnivorous` entry: format version, teacher and frozen blocks. Empty for a stock model."""
        return getattr(self.config, "omnivorous", {})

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
        return OmnivorousImageProcessor(**self.provenance.get("pixel_statistics", {}))

    def tokens(self, pixel_values: Tensor) -> Tensor:
        """CLS, then the patches."""
        return drop_registers(self.adapter(self.trunk(pixel_values)), self.first_patch)

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, token: str | None = None) -> str:
        """As `omnivorous_hf.push_to_hub`: with the processor and a card, and private unless `private=False`."""
        return import_module("omnivorous_hf").push_to_hub(self, repo_id, public=private is False, token=token)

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
for _type, _class in _CLASSES.items():
    _stock = _class.__bases__[-1].__name__
    if _mapping := get_checkpoint_conversion_mapping(_stock) or get_checkpoint_conversion_mapping(_type):
        register_checkpoint_conversion_mapping(_class.__name__, _mapping, overwrite=True)


@contextmanager
def loading_model(name: str | PathLike) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the Hub client, json and safetensors each raise their own
        raise InputError(f"cannot load the model {name}: {first_line(error)}") from error


def is_cached(name: str | PathLike, file: str, revision: str | None = None) -> bool:
    """If so, load it with `local_files_only`: with no network, transformers retries its optional files for 23 s."""
    return not Path(name).is_dir() and isinstance(try_to_load_from_cache(str(name), file, revision=revision), str)


def load_model(name: str | PathLike, revision: str | None = None) -> OmnivorousDinov2Model:
    """Any DINOv2, with or without registers, in float32 with fused attention. Runs no remote code."""
    with loading_model(name):
        kind = PreTrainedConfig.get_config_dict(str(name), revision=revision)[0].get("model_type", "missing")
        if kind not in _CLASSES:
            raise InputError(f"{name} is no DINOv2 encoder: its type is {kind}. Use one, such as facebook/dinov2-base.")
        return _CLASSES[kind].from_pretrained(
            str(name),
            revision=revision,
            dtype=torch.float32,
            attn_implementation="sdpa",
            use_safetensors=True,
            local_files_only=is_cached(name, "model.safetensors", revision),
        )
