"""What an export computes, as modules to trace, and how its outputs are compared with the source's."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional as F

from ..heads.modeling_head import WINDOW, head_outputs
from ..model.image_processing_omnivorous import OmnivorousImageProcessor
from ..model.modeling_omnivorous import drop_registers, pool
from ..model.resizing import Size, resize_nearest, upsample
from ..model.sizes import PATCH_SIZE, resized_shape
from .frames import as_frame, read_frame
from .tracing import save, trace

SCORES_PER_PIXEL = 2  # of the picture, along a side. All classes' scores at a large frame's size would take gigabytes.


def patch_counts(frame: Size, size: int) -> Tensor:
    """`resized_shape` in patches, as a tensor. In integers, so that each runtime breaks ties as Python does."""
    sides = torch.stack([torch.full((), side, dtype=torch.long) for side in frame])
    a, b = 2 * sides * size, sides.min() * PATCH_SIZE
    return ((a + b) // (4 * b) + (a + 3 * b - 1) // (4 * b)).clamp(min=1)


class Graph(nn.Module):
    """From `pixel_values` or, if `raw`, from a frame of each of the `modalities`."""

    outputs: tuple[str, ...]
    measure: str  # what `compare` gives

    def __init__(self, model: Any, processor: OmnivorousImageProcessor, modalities: list[str], raw: bool) -> None:
        super().__init__()
        self.model, self.processor, self.modalities, self.raw = model, processor, modalities, raw
        self.inputs = ["pixel_values"] if not raw else ["frame"] if len(modalities) == 1 else modalities
        self.size: int = processor.size["shortest_edge"]
        self.side = resized_shape((1, 1), processor.size)[0]  # that size in whole patches
        self.eval()

    def forward(self, inputs: list[Tensor], grid: Tensor | None = None) -> tuple[Tensor, ...]:
        """A `grid` has the picture's shape in patches. The right one for these frames is then a further output."""
        if not self.raw:
            return self.answer(inputs[0], inputs[0].shape[-2:])
        kinds, size = map(self.processor.modality, self.modalities), (inputs[0].shape[0], inputs[0].shape[1])
        views = {kind.name: read_frame(frame, kind) for kind, frame in zip(kinds, inputs, strict=True)}
        if grid is None:
            return self.answer(self.pixels(views), size)
        pixels = self.pixels(views, (PATCH_SIZE * grid.shape[0], PATCH_SIZE * grid.shape[1]))
        right = torch.onnx.ops.symbolic(
            "ConstantOfShape", (patch_counts(size, self.size),), dtype=grid.dtype, shape=grid.shape
        )
        return *self.answer(pixels, size), right

    def pixels(self, views: dict[str, Tensor], shape: Size | None = None) -> Tensor:
        """A batch of one. Several sensors have an axis of their own, and the first one's shape."""
        pictures = []
        for name, values in views.items():
            kind = self.processor.modality(name)
            fit = kind.fit if self.processor.do_center_crop else kind.resize
            pictures.append(kind.picture(fit(values, shape)) if shape else self.processor.picture(values, name))
            shape = (pictures[0].shape[1], pictures[0].shape[2])
        return self.processor.standardize(torch.stack(pictures).squeeze(0))[None]

    def inputs_for(self, views: dict[str, Tensor]) -> list[Tensor]:
        if self.raw:
            return [as_frame(values, self.processor.modality(name)) for name, values in views.items()]
        return [self.pixels(views)]

    def answer(self, pixels: Tensor, size: Sequence[int]) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def compare(self, found: Tensor, exact: Tensor) -> float:
        """1 for equal outputs."""
        return F.cosine_similarity(found, exact, dim=-1).mean().item()

    def write(self, file: Path, like: list[Tensor]) -> None:
        """As ONNX, for inputs with the channels of `like`."""
        self._make_positions_traceable()
        program = trace(self, *self._examples(like), input_names=self.inputs, output_names=self.outputs)
        graph = program.model.graph
        if len(graph.outputs) > len(self.outputs):
            # Traced apart, the picture's sides are two symbols and not long formulas, which would take minutes.
            graph.inputs.pop().replace_all_uses_with(graph.outputs.pop())
            graph.sort()
        save(program, file)

    def _examples(self, like: list[Tensor]) -> tuple[tuple, tuple]:
        """Arguments for `forward`, and their axes of any length."""
        # This takes the general side of every branch: it is larger than a window, and odd, which DPT must even out.
        rows, columns, both = WINDOW + 2, WINDOW + 4, {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
        if self.raw:
            frames = [torch.empty(1001 + n, 1203 + n, *frame.shape[2:]) for n, frame in enumerate(like)]
            if self.processor.do_center_crop:
                return (frames,), ([both] * len(like),)
            return (frames, torch.empty(rows, columns)), ([both] * len(like), both)
        *others, height, width = like[0].shape[1:]
        axes: dict[int, Any] = {0: Dim.DYNAMIC}
        if not self.processor.do_center_crop:
            height, width = PATCH_SIZE * rows, PATCH_SIZE * columns
            axes |= {len(others) + 1: PATCH_SIZE * Dim("rows"), len(others) + 2: PATCH_SIZE * Dim("columns")}
        return ([torch.empty(2, *others, height, width)],), ([axes],)

    def _make_positions_traceable(self) -> None:
        """transformers resizes them in a way that holds for the example's size alone."""
        embeddings = self.model.base_model.embeddings
        stored, has_registers = embeddings.position_embeddings, hasattr(embeddings, "register_tokens")
        square = stored[:, 1:].mT.unflatten(2, (math.isqrt(stored.shape[1] - 1), -1)).contiguous()
        cls = stored[:, :1].clone()

        def resized(_: object, height: int, width: int) -> Tensor:
            grid = (height // PATCH_SIZE, width // PATCH_SIZE)
            return torch.cat(
                [cls, F.interpolate(square, grid, mode="bicubic", antialias=has_registers).flatten(2).mT], 1
            )

        fixed = resized(None, self.side, self.side)
        embeddings.interpolate_pos_encoding = (lambda *_: fixed) if self.processor.do_center_crop else resized


class EncoderGraph(Graph):
    outputs, measure = ("last_hidden_state", "pooler_output", "patch_mean"), "cosine"

    def answer(self, pixels: Tensor, size: Sequence[int]) -> tuple[Tensor, ...]:
        tokens = self.model.adapter(self.model.trunk(pixels))
        return tokens, pool(tokens, "cls"), pool(drop_registers(tokens, self.model.first_patch), "patch_mean")


class HeadGraph(Graph):
    """Gives what `Predictor` does; from `pixel_values`, with a batch axis."""

    outputs, measure = ("prediction",), "agreement"

    @property
    def task(self) -> str:
        return self.model.config.omnivorous["task"]

    def answer(self, pixels: Tensor, size: Sequence[int]) -> tuple[Tensor, ...]:
        coarse = head_outputs(self.model, pixels, self.modalities)
        if self.task == "classification":
            values = coarse.softmax(1)
        elif self.task == "segmentation":
            scored = [min(side, SCORES_PER_PIXEL * most) for side, most in zip(size, pixels.shape[-2:], strict=True)]
            values = resize_nearest(upsample(coarse, scored).argmax(1).float(), (size[0], size[1])).int()
        elif self.task == "depth":
            values = upsample(coarse[:, None], size)[:, 0]
        else:
            values = F.normalize(upsample(coarse, size), dim=1).permute(0, 2, 3, 1)
        return (values[0] if self.raw else values,)

    def compare(self, found: Tensor, exact: Tensor) -> float:
        if self.task == "segmentation":
            return (found == exact).float().mean().item()
        return 1 - (found / exact - 1).abs().mean().item() if self.task == "depth" else super().compare(found, exact)
