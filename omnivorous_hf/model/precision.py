"""The fast path: a model's blocks in the lowest precision that this device runs well and that keeps the features."""

import math
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .allocator import keep_freed_memory
from .attention import use_unfused_attention
from .errors import InputError
from .filters import blur
from .int8 import Int8Linear, input_hooks

PRECISIONS = ("auto", "float32", "bfloat16", "float16", "int8")
# On a CPU, larger activations fall out of the cache.
CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 2560, 32_768
CALIBRATION_SIZE = 140
MIN_WIDTH = 256  # a narrower layer gains nothing
MIN_COSINE = 0.997
# oneDNN's packed layers are private operators of torch, and 1.6 times as fast as any public route.
OPERATOR_ERRORS = (AttributeError, RuntimeError, TypeError)  # where they are missing or have changed
FLOAT32_SHARES = (0, 1 / 72, 1 / 12, 1 / 6, 1 / 3, 1 / 2, 3 / 4, 1)  # shares of the layers that stay in float32


def has_bfloat16(device: torch.device) -> bool:
    """Only in hardware: emulated bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and _cpu_has("avx512_bf16")


def half_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that this device is fast in, if any. float16 needs tensor cores, as on a T4 or V100."""
    if has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 7 else None


def has_int8(device: torch.device) -> bool:
    return device.type == "cpu" and _cpu_has("avx2")


def has_vnni(device: torch.device) -> bool:
    return device.type == "cpu" and (_cpu_has("avx512_vnni") or _cpu_has("avx_vnni"))


def _cpu_has(instructions: str) -> bool:
    # A checkpoint's copy of this file may meet a torch that cannot tell.
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get(instructions))


def inference_batch_size(device: torch.device, patches: int) -> int:
    return max(1, (CPU_BATCH_TOKENS if device.type == "cpu" else GPU_BATCH_TOKENS) // patches)


def choose_precision(precision: str, device: torch.device) -> str:
    if precision not in PRECISIONS:
        raise InputError(f"unknown precision {precision!r}. Choose from {', '.join(PRECISIONS)}.")
    if precision == "int8" and not has_int8(device):
        raise InputError("int8 needs an x86 CPU with AVX2. Choose auto, or export the model.")
    if precision != "auto":
        return precision
    if half := half_precision(device):
        return str(half).removeprefix("torch.")
    return "int8" if has_int8(device) else "float32"


class HalfLinear(nn.Module):
    """Like autocast, with the weights converted once. The sums between the blocks stay in float32."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = weight.detach().to(dtype).contiguous()
        self.bias = None if bias is None else bias.detach().to(dtype)
        if self.weight.is_cpu and dtype == half_precision(self.weight.device):
            with suppress(*OPERATOR_ERRORS):
                packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, CPU_BATCH_TOKENS)
                self._multiply_packed(self.weight[:1], packed)
                self.weight = packed

    def forward(self, inputs: Tensor) -> Tensor:
        if self.weight.is_mkldnn:
            return self._multiply_packed(inputs.to(self.weight.dtype), self.weight)
        return F.linear(inputs.to(self.weight.dtype), self.weight, self.bias)

    def _multiply_packed(self, inputs: Tensor, weight: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, self.bias, "none", [], "")


@torch.no_grad()
def to_low_precision(blocks: nn.Module, run: Callable[[Tensor], Tensor], precision: str = "auto") -> None:
    """Replace the linear layers in `blocks`, for inference only. `run` takes pixels through them to tokens."""
    device = next(blocks.parameters()).device
    precision = choose_precision(precision, device)
    keep_freed_memory()
    names = {layer: name for name, layer in blocks.named_modules() if isinstance(layer, nn.Linear)}
    layers = [layer for layer in names if layer.in_features >= MIN_WIDTH]
    if precision in ("bfloat16", "float16") and len(layers) == len(names):
        use_unfused_attention(blocks)
        for layer in layers:
            blocks.set_submodule(names[layer], HalfLinear(layer.weight, layer.bias, getattr(torch, precision)))
    if precision != "int8" or not layers or not _has_int8_operators():
        return

    # Keep block 0 in float32: quantising it needs calibration data, which only an export has.
    first = first_block(names)
    layers = [layer for layer in layers if layer not in first]
    fast, errors = {}, {}

    def convert(layer: nn.Linear, inputs: Tensor) -> None:
        fast[layer] = Int8Linear(layer, inputs)
        errors[layer] = relative_error(fast[layer](inputs[:, ::4]), layer.forward(inputs[:, ::4]))

    pixels = calibration_images().to(next(blocks.parameters()))
    with input_hooks(layers, convert):
        exact = run(pixels)

    def is_faithful(converted: list[nn.Linear]) -> bool:
        for layer in layers:
            blocks.set_submodule(names[layer], fast[layer] if layer in converted else layer)
        return F.cosine_similarity(run(pixels), exact, dim=-1).mean().item() >= MIN_COSINE

    search_mixed_precision(errors, is_faithful)


def _has_int8_operators() -> bool:
    with suppress(*OPERATOR_ERRORS):
        inputs = torch.eye(4)
        Int8Linear(nn.utils.skip_init(nn.Linear, 4, 4), inputs)(inputs)
        return True
    return False


def first_block(names: dict[nn.Linear, str]) -> list[nn.Linear]:
    block = next(iter(names.values())).partition("attention")[0]
    return [layer for layer, name in names.items() if name.startswith(block)]


def relative_error(rough: Tensor, exact: Tensor) -> float:
    return ((rough - exact).square().sum(-1) / exact.square().sum(-1).clamp(min=1e-12)).mean().item()


def search_mixed_precision(errors: dict[nn.Linear, float], is_faithful: Callable[[list[nn.Linear]], bool]) -> None:
    """Try all the layers in low precision, then fewer and fewer of those with the largest error."""
    worst_first = sorted(errors, key=errors.__getitem__, reverse=True)
    for share in FLOAT32_SHARES:
        if is_faithful(worst_first[math.ceil(share * len(worst_first)) :]):
            return


def calibration_images() -> Tensor:
    """Standardised pixels: overlapping discs of all sizes, which have the statistics of a photo; and a faint copy."""
    generator = torch.Generator().manual_seed(0)
    discs, axis = torch.zeros(3, CALIBRATION_SIZE, CALIBRATION_SIZE), torch.linspace(0, 1, CALIBRATION_SIZE)
    for number, disc in enumerate(torch.rand(100, 6, generator=generator), 1):
        inside = (axis[:, None] - disc[0]) ** 2 + (axis - disc[1]) ** 2 < number**-1.3
        discs = torch.where(inside, (3 * disc[2] + disc[3:] - 2)[:, None, None], discs)
    noise = torch.randn(discs.shape, generator=generator)
    return torch.stack([discs + 0.05 * noise, 0.3 * blur(discs.mean(0, keepdim=True), 0.004) + 15 * blur(noise, 0.15)])
