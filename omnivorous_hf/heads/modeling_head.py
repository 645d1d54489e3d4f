"""Heads for depth, segmentation, normals and k-NN. A linear classifier is transformers' own."""

import math
from collections.abc import Sequence
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoImageProcessor, AutoModel, DPTConfig, PreTrainedModel
from transformers.modeling_outputs import DepthEstimatorOutput, ImageClassifierOutput, SemanticSegmenterOutput
from transformers.models.dpt.modeling_dpt import DPTNeck

from .configuration_head import OmnivorousHeadConfig

DEPTH_BINS = 256
WINDOW, STRIDE = 37, 24  # in patches: the nearest to the paper's 512 and 341 pixels
VOTE_TEMPERATURE = 0.07
IGNORED_LABEL = 255
_HUB_ARGUMENTS = {"revision", "cache_dir", "token", "local_files_only", "subfolder"}
_PUSH_ARGUMENTS = {"repo_id", "private", "token", "commit_message", "create_pr"}


def feature_grids(backbone: Any, pixels: Tensor, levels: int, windowed: bool = False) -> Tensor:
    """(pictures, levels, rows, columns, width): patches after evenly spaced blocks, up to the top one."""
    patch = backbone.config.patch_size
    rows, columns = (side // patch for side in pixels.shape[2:])
    if windowed:
        total = pixels.new_zeros(len(pixels), levels, rows, columns, backbone.config.hidden_size)
        times = pixels.new_zeros(rows, columns, 1)
        for top, left in product(_window_starts(rows), _window_starts(columns)):
            window = pixels[..., top * patch : (top + WINDOW) * patch, left * patch : (left + WINDOW) * patch]
            total[:, :, top : top + WINDOW, left : left + WINDOW] += feature_grids(backbone, window, levels)
            times[top : top + WINDOW, left : left + WINDOW] += 1
        return total / times
    blocks, hidden, grids = backbone.encoder.layer, backbone.embeddings(pixels), []
    taps = [math.ceil(len(blocks) * level / levels) for level in range(1, levels + 1)]
    for number, block in enumerate(blocks, 1):
        hidden = block(hidden)
        grids += [backbone.layernorm(hidden[:, -rows * columns :]) for tap in taps if tap == number]
    return torch.stack(grids, dim=1).unflatten(2, (rows, columns))


def _window_starts(length: int) -> list[int]:
    return [*range(0, length - WINDOW, STRIDE), max(0, length - WINDOW)]


class _Dpt(nn.Module):
    """transformers' DPT neck, at widths that follow the backbone's, and a small output layer."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        widths, fused = [width // 8, width // 4, width // 2, width], min(256, width // 6)
        self.neck = DPTNeck(
            DPTConfig(hidden_size=width, neck_hidden_sizes=widths, fusion_hidden_size=fused, readout_type="ignore")
        )
        self.output = nn.Sequential(nn.Conv2d(fused, fused, 3, padding=1), nn.ReLU(), nn.Conv2d(fused, outputs, 1))

    def forward(self, grids: Tensor) -> Tensor:
        with_cls = F.pad(grids.flatten(2, 3), (0, 0, 1, 0))  # the neck expects the slot, and ignores it
        return self.output(self.neck(list(with_cls.unbind(1)), *grids.shape[2:4])[-1])


class _Linear(nn.Linear):
    def forward(self, grids: Tensor) -> Tensor:
        return super().forward(grids[:, -1]).permute(0, 3, 1, 2)


class DenseHead(nn.Module):
    """Feature grids to coarse maps (pictures, channels, height, width): depth, class scores or normals."""

    def __init__(self, config: OmnivorousHeadConfig) -> None:
        super().__init__()
        self.task, self.depth_range, self.patch_size = (
            config.task,
            config.depth_range,
            config.backbone_config.patch_size,
        )
        self.levels = 4 if config.head == "dpt" else 1
        outputs = {"depth": DEPTH_BINS, "normals": 3, "segmentation": config.num_labels}[config.task]
        self.layers = (_Dpt if config.head == "dpt" else _Linear)(config.backbone_config.hidden_size, outputs)

    def reads(self, pixels: Tensor) -> tuple[int, bool]:
        """How many levels of features, and whether from sliding windows."""
        return self.levels, self.task == "segmentation" and max(pixels.shape[2:]) > WINDOW * self.patch_size

    def features(self, backbone: Any, pixels: Tensor) -> Tensor:
        return feature_grids(backbone, pixels, *self.reads(pixels))

    def forward(self, grids: Tensor) -> Tensor:
        maps = self.layers(grids)
        if self.task != "depth":
            return maps
        low, high = map(math.log, self.depth_range)
        centres = torch.linspace(low, high, DEPTH_BINS, device=maps.device).exp()
        return torch.einsum("bchw,c->bhw", maps.softmax(1), centres)[:, None]


class PooledHead(nn.Module):
    """CLS joined to the patch mean, to class scores: by a linear layer, or by the votes of the nearest examples."""

    def __init__(self, config: OmnivorousHeadConfig) -> None:
        super().__init__()
        width, self.config = config.backbone_config.hidden_size, config
        self.layers = nn.Linear(2 * width, config.num_labels) if config.head == "linear" else None
        if config.head == "knn":
            self.register_buffer("examples", torch.zeros(config.examples, width))
            self.register_buffer("classes", torch.zeros(config.examples, dtype=torch.long))

    def reads(self, pixels: Tensor) -> tuple[int, bool]:
        return 0, False

    def features(self, backbone: Any, pixels: Tensor) -> Tensor:
        tokens = backbone(pixels).last_hidden_state
        first_patch = 1 + getattr(backbone.config, "num_register_tokens", 0)
        return torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(1)], dim=1)

    def forward(self, features: Tensor) -> Tensor:
        if self.layers:
            return self.layers(features)
        examples, classes = self.get_buffer("examples"), self.get_buffer("classes")
        cosines = F.normalize(features[:, : examples.shape[1]], dim=1) @ examples.T
        nearest = cosines.topk(min(self.config.neighbours, len(examples)), dim=1)
        votes = features.new_zeros(len(features), self.config.num_labels)
        votes.scatter_add_(1, classes[nearest.indices], (nearest.values / VOTE_TEMPERATURE).softmax(1))
        return votes.clamp(min=1e-12).log()


def make_head(config: OmnivorousHeadConfig) -> DenseHead | PooledHead:
    return PooledHead(config) if config.task == "classification" else DenseHead(config)


class _WithHead(PreTrainedModel):
    config_class = OmnivorousHeadConfig
    base_model_prefix = "backbone"
    main_input_name = "pixel_values"
    _supports_sdpa = True
    processor: Any = None  # the one that it was loaded with

    def __init__(self, config: OmnivorousHeadConfig) -> None:
        super().__init__(config)
        self.backbone = AutoModel.from_config(config.backbone_config, trust_remote_code=False)
        self.head = make_head(config)
        self.post_init()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | PathLike, *args: Any, **kwargs: Any) -> Any:
        loaded = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        if __name__.startswith("transformers_modules."):  # this is the checkpoint's code, so the caller trusts it
            where = {key: kwargs[key] for key in kwargs.keys() & _HUB_ARGUMENTS}
            (loaded[0] if isinstance(loaded, tuple) else loaded).processor = AutoImageProcessor.from_pretrained(
                pretrained_model_name_or_path, trust_remote_code=True, **where
            )
        return loaded

    def save_pretrained(self, save_directory: str | PathLike, *args: Any, **kwargs: Any) -> None:
        """As in transformers, with the processor unless the folder has one already."""
        pushes = kwargs.pop("push_to_hub", False)
        hub = {key: kwargs.pop(key) for key in kwargs.keys() & _PUSH_ARGUMENTS}
        super().save_pretrained(save_directory, *args, **kwargs)
        has_one = Path(save_directory, "preprocessor_config.json").exists()
        if self.processor and kwargs.get("is_main_process", True) and not has_one:
            self.processor.save_pretrained(save_directory)
        if pushes:
            self.push_to_hub(hub.pop("repo_id", Path(save_directory).name), **hub)

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, **kwargs: Any) -> Any:
        """With the processor, and private unless `private=False`. `omnivorous push` also uploads the card."""
        return super().push_to_hub(repo_id, private=private is not False, **kwargs)

    def _outputs(self, pixel_values: Tensor) -> Tensor:
        return self.head(self.head.features(self.backbone, pixel_values))


class OmnivorousForDepthEstimation(_WithHead):
    """Depth in the unit of its labels. The processor's `post_process_depth_estimation` brings it to full size."""

    _auto_class = "AutoModelForDepthEstimation"

    def forward(self, pixel_values: Tensor) -> DepthEstimatorOutput:
        return DepthEstimatorOutput(predicted_depth=self._outputs(pixel_values)[:, 0])


class OmnivorousForSemanticSegmentation(_WithHead):
    """Channel i of the logits scores the id i."""

    _auto_class = "AutoModelForSemanticSegmentation"

    def forward(self, pixel_values: Tensor, labels: Tensor | None = None) -> SemanticSegmenterOutput:
        logits = self._outputs(pixel_values)
        if labels is None:
            return SemanticSegmenterOutput(logits=logits)
        enlarged = F.interpolate(logits, labels.shape[-2:], mode="bilinear")
        return SemanticSegmenterOutput(F.cross_entropy(enlarged, labels, ignore_index=IGNORED_LABEL), logits)


class OmnivorousForNormalEstimation(_WithHead):
    """transformers has no task for normals, so `AutoModel` loads this one."""

    _auto_class = "AutoModel"

    def forward(self, pixel_values: Tensor) -> dict[str, Tensor]:
        return {"normals": F.normalize(self._outputs(pixel_values), dim=1)}


class OmnivorousForImageClassification(_WithHead):
    _auto_class = "AutoModelForImageClassification"

    def forward(self, pixel_values: Tensor) -> ImageClassifierOutput:
        return ImageClassifierOutput(logits=self._outputs(pixel_values))


def head_outputs(model: Any, pixels: Tensor, modalities: Sequence[str]) -> Tensor:
    """The coarse outputs of any stored head, for pixels of one modality."""
    [outputs] = model(pixels).values()
    return outputs
