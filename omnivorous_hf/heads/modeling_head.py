"""Heads for depth, segmentation, normals and k-NN. A linear classifier is transformers' own."""

import math
from collections.abc import Callable, Sequence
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

DEPTH_BINS, LEVELS = 256, 4
# Of a view's contrast, which is about 0.9 in a photo by day: below DIM it counts for less, and at BLACK for nothing.
BLACK, DIM, MAX_GAIN = 0.012, 0.2, 10
WINDOW, STRIDE = 37, 24  # in patches: the nearest to the paper's 512 and 341 pixels
VOTE_TEMPERATURE = 0.07
IGNORED_LABEL = 255
_HUB_ARGUMENTS = {"revision", "cache_dir", "token", "local_files_only", "subfolder"}
_PUSH_ARGUMENTS = {"repo_id", "private", "token", "commit_message", "create_pr"}

Ids = Tensor | list[list[int]] | None  # (scenes, views), from the processor


def feature_grids(backbone: Any, pixels: Tensor, levels: int, windowed: bool = False) -> Tensor:
    """(pictures, levels, rows, columns, width): patches after evenly spaced blocks, up to the top one."""
    patch = backbone.config.patch_size
    rows, columns = (side // patch for side in pixels.shape[2:])
    if windowed:
        return _from_windows(backbone, pixels, levels)
    blocks, hidden, grids = backbone.encoder.layer, backbone.embeddings(pixels), []
    taps = [math.ceil(len(blocks) * level / levels) for level in range(1, levels + 1)]
    for number, block in enumerate(blocks, 1):
        hidden = block(hidden)
        grids += [backbone.layernorm(hidden[:, -rows * columns :]) for tap in taps if tap == number]
    return torch.stack(grids, dim=1).unflatten(2, (rows, columns))


def _from_windows(backbone: Any, pixels: Tensor, levels: int) -> Tensor:
    """The mean over overlapping windows. No loop depends on the size, so that an export can trace it."""
    patch = backbone.config.patch_size
    (ys, by_row), (xs, by_column) = (_windows(side // patch, pixels.device) for side in pixels.shape[2:])
    for axis, places in ((3, xs), (2, ys)):
        covered = places[:, :1] * patch + torch.arange(places.shape[1] * patch, device=pixels.device)
        pixels = pixels.index_select(axis, covered.flatten()).unflatten(axis, covered.shape)
    windows = pixels.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
    batches = [windows] if torch.compiler.is_compiling() else windows.split(len(pixels))
    grids = torch.cat([feature_grids(backbone, batch, levels) for batch in batches])
    tiled = grids.unflatten(0, (-1, ys.shape[0], xs.shape[0])).permute(0, 3, 6, 1, 4, 2, 5).flatten(5).flatten(3, 4)
    return (by_row @ tiled @ by_column.T).permute(0, 1, 3, 4, 2)


def _windows(length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The patches (windows, side) that each window covers, and each one's weight (length, windows * side) there."""
    side = min(length, WINDOW)
    starts = (STRIDE * torch.arange((length - side + STRIDE - 1) // STRIDE + 1, device=device)).clamp(max=length - side)
    places = starts[:, None] + torch.arange(side, device=device)
    covers = (torch.arange(length, device=device)[:, None] == places.flatten()).float()
    return places, covers / covers.sum(1, keepdim=True)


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


class Adapter(nn.Module):
    """Corrects the features of a view, or of the first of several, from their upper levels and a patch's surround."""

    def __init__(self, width: int, views: int, reads: int, levels: int, outputs: int) -> None:
        super().__init__()
        self.reads, self.levels, hidden = reads, levels, width // 3
        self.project = nn.Linear(views * reads * width, hidden)
        self.position, self.context = nn.Linear(2, hidden), nn.Linear(hidden, hidden)
        self.depthwise = nn.ModuleList(nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden) for _ in range(2))
        self.pointwise = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(2))
        self.output = nn.Linear(hidden, levels * width)
        for weight in self.output.parameters():  # it starts as no correction
            nn.init.zeros_(weight)
        self.register_buffer("offsets", torch.zeros(outputs))  # added to the head's outputs

    def forward(self, views: Sequence[Tensor]) -> Tensor:
        """From and to (pictures, levels, rows, columns, width)."""
        levels = [F.layer_norm(level, level.shape[-1:]) for view in views for level in view[:, -self.reads :].unbind(1)]
        hidden = self.project(torch.cat(levels, -1))
        axes = [(2 * torch.arange(side, device=hidden.device) + 1) / side - 1 for side in hidden.shape[1:3]]
        hidden = hidden + self.position(torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).to(hidden.dtype))
        for depthwise, pointwise in zip(self.depthwise, self.pointwise, strict=True):
            near = depthwise(hidden.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            hidden = hidden + pointwise(F.gelu(near + self.context(hidden.mean((1, 2), keepdim=True))))
        return views[0][:, -self.levels :] + torch.stack(self.output(hidden).chunk(self.levels, -1), 1)


def contrast(pixels: Tensor) -> Tensor:
    """Of each picture, between its blocks of 7 x 7 pixels, so that a sensor's noise adds little."""
    grey = F.avg_pool2d(pixels.mean(1, keepdim=True), 7).flatten(1)
    return (grey - grey.mean(1, keepdim=True)).square().mean(1).sqrt().clamp(min=BLACK)


def _exposed(pixels: Tensor) -> Tensor:
    """A dim picture is brightened, and any other is left as it is."""
    gain = (DIM / contrast(pixels)).clamp(1, MAX_GAIN)[:, None, None, None]
    return gain * pixels - (gain - 1 / gain) * pixels.mean((2, 3), keepdim=True)


def _blend(views: Sequence[Tensor], alone: Callable[[int], Tensor], joint: Tensor | None = None) -> Tensor:
    """The `joint` outputs as far as every view shows something; beyond that, those of the first view that does."""
    outputs = alone(len(views) - 1)
    if len(views) == 1:
        return outputs
    trust = torch.stack([(contrast(view) / BLACK).log() / math.log(DIM / BLACK) for view in views]).clamp(max=1)
    trust = trust.view(*trust.shape, *[1] * (outputs.ndim - 1)).to(outputs.dtype)
    least = 0 if joint is None else trust.amin(0)
    for place in reversed(range(len(views) - 1)):
        outputs = outputs + (alone(place) - outputs) * (trust[place] - least) / (1 + 1e-6 - least)
    return outputs if joint is None else outputs + (joint - outputs) * least


class Head(nn.Module):
    """Layers that were fitted on one modality, and the adapters through which the others reach them."""

    def __init__(self, config: OmnivorousHeadConfig, layers: Any, levels: int, reads: int) -> None:
        """The layers take `levels` levels of features, and an adapter `reads`."""
        super().__init__()
        self.config, self.layers, self.levels = config, layers, levels
        outputs = 1 if config.task in ("depth", "normals") else config.num_labels

        def adapter(views: int) -> Adapter:
            return Adapter(config.backbone_config.hidden_size, views, reads, levels, outputs)

        self.adapters = nn.ModuleList(adapter(1) for _ in range(max(config.modality_ids.values(), default=0)))
        self.joint = adapter(config.fused) if config.fused > 1 and config.head != "knn" else None

    def reads(self, pixels: Tensor, adapted: bool) -> tuple[int, bool]:
        """How many levels of features, and whether from sliding windows."""
        return 0, False

    def features(self, backbone: Any, pixels: Tensor, adapted: bool = False) -> Tensor:
        """(pictures, levels, rows, columns, width). CLS and the patch mean are two levels of one patch."""
        pixels = _exposed(pixels) if self.config.fused > 1 else pixels
        levels, windowed = self.reads(pixels, adapted)
        if levels:
            return feature_grids(backbone, pixels, levels, windowed)
        tokens = backbone(pixels).last_hidden_state
        first_patch = 1 + getattr(backbone.config, "num_register_tokens", 0)
        return torch.stack([tokens[:, 0], tokens[:, first_patch:].mean(1)], dim=1)[:, :, None, None]

    def through(self, adapter: Any, features: Sequence[Tensor]) -> Tensor:
        if adapter is None:
            return self(features[0])
        outputs = self(adapter(features))
        return outputs + adapter.offsets.view(-1, *[1] * (outputs.ndim - 2))

    def run(self, backbone: Any, views: Sequence[Tensor], ids: Sequence[int]) -> Tensor:
        """The outputs for pixels of the same scenes, from the sensors with these ids."""
        order = sorted(range(len(ids)), key=ids.__getitem__)
        views, ids = [views[place] for place in order], sorted(ids)
        features = [self.features(backbone, view, number > 0) for view, number in zip(views, ids, strict=True)]
        joint, fused, adapters = None, range(self.config.fused), [None, *self.adapters]
        if self.joint is not None and set(fused) <= set(ids):
            joint = self.through(self.joint, [features[ids.index(number)] for number in fused])
        return _blend(views, lambda place: self.through(adapters[ids[place]], [features[place]]), joint)


class DenseHead(Head):
    """Feature grids to coarse maps (pictures, channels, height, width): depth, class scores or normals."""

    def __init__(self, config: OmnivorousHeadConfig) -> None:
        outputs = {"depth": DEPTH_BINS, "normals": 3, "segmentation": config.num_labels}[config.task]
        kind, levels = (_Dpt, LEVELS) if config.head == "dpt" else (_Linear, 1)
        super().__init__(config, kind(config.backbone_config.hidden_size, outputs), levels, LEVELS - 1)

    def reads(self, pixels: Tensor, adapted: bool) -> tuple[int, bool]:
        config = self.config
        windowed = config.task == "segmentation" and max(pixels.shape[2:]) > WINDOW * config.backbone_config.patch_size
        return LEVELS if adapted or config.fused > 1 else self.levels, windowed

    def forward(self, grids: Tensor) -> Tensor:
        maps = self.layers(grids)
        if self.config.task != "depth":
            return maps
        low, high = map(math.log, self.config.depth_range)
        centres = torch.linspace(low, high, DEPTH_BINS, device=maps.device).exp()
        return torch.einsum("bchw,c->bhw", maps.softmax(1), centres)[:, None]


class PooledHead(Head):
    """CLS joined to the patch mean, to class scores: by a linear layer, or by the votes of the nearest examples."""

    def __init__(self, config: OmnivorousHeadConfig) -> None:
        width = config.backbone_config.hidden_size
        super().__init__(config, nn.Linear(2 * width, config.num_labels) if config.head == "linear" else None, 2, 2)
        if config.head == "knn":
            self.register_buffer("examples", torch.zeros(config.examples, width))
            self.register_buffer("classes", torch.zeros(config.examples, dtype=torch.long))

    def forward(self, features: Tensor) -> Tensor:
        features = features.flatten(1)
        if self.layers:
            return self.layers(features)
        examples, classes = self.get_buffer("examples"), self.get_buffer("classes")
        cosines = F.normalize(features[:, : examples.shape[1]], dim=1) @ examples.T
        nearest = cosines.topk(min(self.config.neighbours, len(examples)), dim=1)
        votes = features.new_zeros(len(features), self.config.num_labels)
        votes.scatter_add_(1, classes[nearest.indices], (nearest.values / VOTE_TEMPERATURE).softmax(1))
        return votes.clamp(min=1e-12).log()


def make_head(config: OmnivorousHeadConfig) -> Head:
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

    def _outputs(self, pixel_values: Tensor, modality_ids: Ids) -> Tensor:
        views = _views(pixel_values)
        usual = list(range(len(views))) if len(views) == self.config.fused else [0] * len(views)
        rows = modality_ids.tolist() if isinstance(modality_ids, Tensor) else modality_ids or [usual]
        if any(row != rows[0] for row in rows):  # a batch that mixes modalities
            return torch.cat([self._outputs(scene[None], [row]) for scene, row in zip(pixel_values, rows, strict=True)])
        return self.head.run(self.backbone, views, rows[0])


class OmnivorousForDepthEstimation(_WithHead):
    """Depth in the unit of its labels. The processor's `post_process_depth_estimation` brings it to full size."""

    _auto_class = "AutoModelForDepthEstimation"

    def forward(self, pixel_values: Tensor, modality_ids: Ids = None) -> DepthEstimatorOutput:
        return DepthEstimatorOutput(predicted_depth=self._outputs(pixel_values, modality_ids)[:, 0])


class OmnivorousForSemanticSegmentation(_WithHead):
    """Channel i of the logits scores the id i."""

    _auto_class = "AutoModelForSemanticSegmentation"

    def forward(
        self, pixel_values: Tensor, labels: Tensor | None = None, modality_ids: Ids = None
    ) -> SemanticSegmenterOutput:
        logits = self._outputs(pixel_values, modality_ids)
        if labels is None:
            return SemanticSegmenterOutput(logits=logits)
        enlarged = F.interpolate(logits, labels.shape[-2:], mode="bilinear")
        return SemanticSegmenterOutput(F.cross_entropy(enlarged, labels, ignore_index=IGNORED_LABEL), logits)


class OmnivorousForNormalEstimation(_WithHead):
    """transformers has no task for normals, so `AutoModel` loads this one."""

    _auto_class = "AutoModel"

    def forward(self, pixel_values: Tensor, modality_ids: Ids = None) -> dict[str, Tensor]:
        return {"normals": F.normalize(self._outputs(pixel_values, modality_ids), dim=1)}


class OmnivorousForImageClassification(_WithHead):
    _auto_class = "AutoModelForImageClassification"

    def forward(self, pixel_values: Tensor, modality_ids: Ids = None) -> ImageClassifierOutput:
        return ImageClassifierOutput(logits=self._outputs(pixel_values, modality_ids))


def head_outputs(model: Any, pixels: Tensor, modalities: Sequence[str]) -> Tensor:
    """The coarse outputs of any stored head. With several modalities, pixels are (scenes, views, 3, height, width)."""
    if not isinstance(model, _WithHead):
        views = _views(pixels)
        return _blend(views, lambda place: model(views[place]).logits)
    [outputs] = model(pixels, modality_ids=[[model.config.modality_ids.get(name, 0) for name in modalities]]).values()
    return outputs


def _views(pixels: Tensor) -> Sequence[Tensor]:
    return pixels.unbind(1) if pixels.ndim == 5 else [pixels]
