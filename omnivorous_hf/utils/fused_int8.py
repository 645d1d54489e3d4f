"""DINOv2's blocks for long jobs on a CPU with VNNI: 8 bits with fixed ranges, so that oneDNN fuses the rest.

The ranges come from the job's own pictures. A token that does not fit them takes the ordinary path, so none is clipped.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.activations import GELUActivation

from ..model.attention import attend
from ..model.int8 import input_hooks, smooth_quant
from ..model.modeling_omnivorous import drop_registers
from ..model.precision import MIN_WIDTH, OPERATOR_ERRORS, half_precision, has_vnni

PATCHES_THAT_REPAY = 100_000  # 390 pictures of 224 px; calibrating takes as long as it saves on 100
FITTING, HEADROOM = 0.99, 1.35  # the share of the tokens seen that the ranges hold, and how much wider they are
LEAST_GELU = -0.17
MAX_MISFITS = 0.3  # of a picture's tokens
PATIENCE, CALIBRATIONS = 3, 4  # batches of unlike pictures until the ranges are found anew, and how often at most
MIN_COSINE = 0.995


def repays_int8(model: Any, patches: int) -> bool:
    is_plain = isinstance(getattr(model.encoder.layer[0].mlp, "activation_fn", None), GELUActivation)
    return (
        has_vnni(model.device) and is_plain and model.config.hidden_size >= MIN_WIDTH and patches >= PATCHES_THAT_REPAY
    )


class FusedInt8:
    """Pixels to tokens, as `model.tokens`. `load` gives the same model in float32."""

    def __init__(self, model: Any, load: Callable[[], Any]) -> None:
        self.model, self.load, self.calibrations, self.unlike_batches = model, load, CALIBRATIONS, 0
        self.blocks: list[_Block] = []

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> Tensor:
        if not self.blocks:
            return self._calibrate(pixels) if self.calibrations else self.model.tokens(pixels)
        tokens, misfits = self._run(pixels)
        if (is_unlike := misfits > MAX_MISFITS).any():  # the ranges suit its other tokens badly too
            tokens[is_unlike] = self.model.tokens(pixels[is_unlike])
        if is_unlike.float().mean() > 0.5:
            self.unlike_batches += 1
            if self.unlike_batches % PATIENCE == 0:
                self.blocks = []
        return tokens

    def _run(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens, and each picture's share of misfits."""
        # A flat map is little but position in the first block, which needs more than 8 bits.
        hidden = self.model.encoder.layer[0](self.model.embeddings(pixels))
        misfits = torch.stack([block(hidden) for block in self.blocks]).float().mean((0, 2))
        return drop_registers(self.model.layernorm(hidden), self.model.first_patch), misfits

    def _calibrate(self, pixels: Tensor) -> Tensor:
        self.calibrations -= 1
        layers, seen = self.model.encoder.layer[1:], dict[nn.Module, Tensor]()
        readers = [reader for layer in layers for reader in (layer.attention.q_proj, layer.mlp.fc1, layer.mlp.fc2)]
        with input_hooks(readers, lambda reader, inputs: seen.update({reader: inputs.flatten(0, 1)[::3].float()})):
            tokens = self.model.tokens(pixels)
        with suppress(*OPERATOR_ERRORS):
            self.blocks = [_Block(*pair, seen) for pair in zip(layers, self.load().encoder.layer[1:], strict=True)]
            cosines = F.cosine_similarity(self._run(pixels[:3])[0], tokens[:3], dim=-1)
            if min(cosines[:, 0].mean(), cosines.mean()) >= MIN_COSINE:
                return tokens
        self.blocks = []
        return tokens


class _Product:
    """A linear layer on levels, `inputs / step + zero`. Its bias makes it exact at their `mean`."""

    def __init__(self, weight: Tensor, bias: Tensor, mean: Tensor, step: Tensor | float, zero: Tensor | float) -> None:
        scaled = weight * step
        self.steps = scaled.abs().amax(1).clamp(min=1e-20) / 127
        integers = (scaled / self.steps[:, None]).round()
        self.bias = weight @ mean + bias - self.steps * (integers @ (mean / step + zero))
        self.packed = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)
        self.zeros = torch.zeros(len(weight), dtype=torch.long)

    def __call__(self, levels: Tensor, dtype: torch.dtype | None, step: float = 1.0, zero: int = 0) -> Tensor:
        """With no `dtype`, the levels of its GELU."""
        then: tuple[str, list[float], str] = ("none", [], "") if dtype else ("gelu", [], "none")
        return torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, self.packed, self.steps, self.zeros, self.bias, step, zero, dtype, *then
        )


class _NormedProduct:
    """A norm that gives levels, and the layers that read it as one."""

    def __init__(self, norm: nn.LayerNorm, readers: list[nn.Linear], seen: Tensor) -> None:
        mean = seen.mean(0)
        gain = smooth_quant(readers[0], readers, mean, (seen - mean).abs().amax(0), moved=0.6, floor=1.0).gain
        step = _reach(((seen - mean) * gain).abs()) / 127 / gain
        zero = 128 - mean / step
        self.norm = (norm.normalized_shape, norm.weight / step, norm.bias / step + zero + 0.5, norm.eps)
        weight, bias = (torch.cat([getattr(one, name) for one in readers]) for name in ("weight", "bias"))
        self.product = _Product(weight, bias, mean, step, zero)

    def levels(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """And which tokens do not fit."""
        wide = F.layer_norm(tokens, *self.norm).clamp_(-1, 256).to(torch.int16)  # straight to bytes is slower
        return wide.to(torch.uint8), (wide.amin(1) < 0) | (wide.amax(1) > 255)


def _reach(values: Tensor) -> float:
    return HEADROOM * values.amax(1).quantile(FITTING).clamp(min=1e-6).item()


class _Block:
    def __init__(self, ordinary: Any, exact: Any, seen: dict[nn.Module, Tensor]) -> None:
        self.ordinary, self.dtype = ordinary, half_precision(torch.device("cpu")) or torch.float32
        attention, mlp, neurons = exact.attention, exact.mlp, seen[ordinary.mlp.fc2]
        self.qkv = _NormedProduct(exact.norm1, _projections(attention), seen[ordinary.attention.q_proj])
        self.up = _NormedProduct(exact.norm2, [mlp.fc1], seen[ordinary.mlp.fc1])
        self.step = (_reach(neurons) - LEAST_GELU) / 254
        self.zero, scale = round(0.5 - LEAST_GELU / self.step), exact.layer_scale2.lambda1
        self.down = _Product(
            mlp.fc2.weight * scale[:, None], mlp.fc2.bias * scale, neurons.mean(0), self.step, self.zero
        )

    def __call__(self, hidden: Tensor) -> Tensor:
        """In place. Gives which tokens did not fit."""
        block, attention, tokens = self.ordinary, self.ordinary.attention, hidden.view(-1, hidden.shape[-1])
        levels, first = self.qkv.levels(tokens)
        qkv = self.qkv.product(levels, self.dtype)
        _redo(
            qkv, first, tokens, lambda rest: torch.cat([one(block.norm1(rest)) for one in _projections(attention)], 1)
        )
        heads = qkv.view(*hidden.shape[:2], 3, -1, attention.head_dim).permute(2, 0, 3, 1, 4)
        attended = attend(attention, *heads, None, scaling=attention.scaling)[0].view(tokens.shape)
        tokens.addcmul_(attention.o_proj(attended), block.layer_scale1.lambda1)

        levels, second = self.up.levels(tokens)
        neurons = self.up.product(levels, None, self.step, self.zero)
        change, second = self.down(neurons, torch.float32), second | (neurons.amax(1) == 255)
        _redo(change, second, tokens, lambda rest: block.layer_scale2(block.mlp(block.norm2(rest))))
        tokens += change
        return (first | second).view(hidden.shape[:2])


def _projections(attention: Any) -> list[Any]:
    return [attention.q_proj, attention.k_proj, attention.v_proj]


def _redo(outputs: Tensor, misfit: Tensor, tokens: Tensor, ordinary: Callable[[Tensor], Tensor]) -> None:
    if len(rows := misfit.nonzero()[:, 0]):
        padded = rows[torch.arange(-len(rows) // 16 * -16) % len(rows)]  # oneDNN compiles a kernel for each count
        outputs[rows] = ordinary(tokens[padded])[: len(rows)].to(outputs.dtype)
