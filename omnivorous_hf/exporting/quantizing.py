"""Which layers of an export run in 8 bits, and folding their scalings away."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.quantization import PerChannelMinMaxObserver
from torch.nn import functional as F
from transformers.activations import GELUActivation

from ..model.int8 import input_hooks
from ..model.precision import first_block, relative_error, search_mixed_precision
from .static_int8 import StaticInt8Linear

MIN_MEAN_COSINE, MIN_COSINE = 0.993, 0.99  # over the frames tried, and for the worst
FRAMES_AT_ONCE, FRAMES_TRIED = 4, 8


@torch.no_grad()
def quantize(model: Any, pixels: Tensor, keeps_answers: Callable[[], bool] = lambda: True) -> float:
    """Replace the linear layers that stay accurate in a DINOv2, and give their share. A head on it has a say too."""
    names = {layer: name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    observers = {layer: PerChannelMinMaxObserver(ch_axis=2) for layer in names}
    sums = {layer: torch.zeros(layer.in_features) for layer in names}

    def observe(layer: nn.Linear, inputs: Tensor) -> None:
        sums[layer] += observers[layer](inputs).flatten(0, 1).sum(0)

    with input_hooks(list(names), observe):
        for batch in pixels.split(FRAMES_AT_ONCE):
            tokens = len(pixels) * model(batch).last_hidden_state.shape[1]
    first, last_of_mlp = first_block(names), {_linears(block.mlp)[-1] for block in model.encoder.layer}
    fast = {}
    for layer, total in sums.items():
        # Query, key and value read the same tokens, which are then rounded once.
        siblings = [other for other in names if torch.equal(sums[other], total)]
        fast[layer] = StaticInt8Linear(
            layer, observers[layer], total / tokens, siblings, layer in first, layer in last_of_mlp
        )
    errors: dict[nn.Linear, float] = {}

    def measure(layer: nn.Linear, inputs: Tensor) -> None:
        errors[layer] = relative_error(fast[layer](inputs[:, ::8]), layer.forward(inputs[:, ::8]))

    tried = pixels[:: max(1, len(pixels) // FRAMES_TRIED) | 1]  # an odd stride meets both of two modalities
    with input_hooks(list(names), measure):
        exact = model(tried).last_hidden_state

    for place, layer in enumerate(first, 1):  # the first block's small errors grow the most, its last layer's above all
        errors[layer] += place

    def is_faithful(converted: list[nn.Linear]) -> bool:
        for layer, name in names.items():
            model.set_submodule(name, fast[layer] if layer in converted else layer)
        cosines = F.cosine_similarity(model(tried).last_hidden_state, exact, dim=-1)
        each = torch.stack([cosines[:, 0], cosines.mean(1)])
        return bool(each.mean(1).min() >= MIN_MEAN_COSINE and each.min() >= MIN_COSINE) and keeps_answers()

    search_mixed_precision(errors, is_faithful)
    for block in model.encoder.layer:
        _fold(block)
    return sum(isinstance(module, StaticInt8Linear) for module in model.modules()) / len(names)


def _linears(branch: nn.Module) -> list[Any]:
    return [layer for layer in branch.modules() if isinstance(layer, nn.Linear | StaticInt8Linear)]


def _fold(block: Any) -> None:
    """Move each scaling into the layer before it, where it costs no pass over the tokens."""
    (query, key, value, output), (*up, down) = _linears(block.attention), _linears(block.mlp)
    # Attention takes means of the values, so a shift passes through it.
    for source, readers in ((block.norm1, [query, key, value]), (block.norm2, up), (value, [output])):
        if all(isinstance(reader, StaticInt8Linear) for reader in readers):
            _scale_outputs(source, readers[0].gain, readers[0].shift)
            for reader in readers:
                reader.gain = reader.shift = None
    for source, name in ((output, "layer_scale1"), (down, "layer_scale2")):
        _scale_outputs(source, getattr(block, name).lambda1, 0)
        setattr(block, name, nn.Identity())
    key.bias = None  # it adds the same to all of a query's scores
    for name, module in block.named_modules():
        if isinstance(module, GELUActivation):
            block.set_submodule(name, nn.GELU("tanh"))  # twice as fast, and off by far less than a level


def _scale_outputs(layer: Any, gain: Any, shift: Any) -> None:
    if isinstance(layer, StaticInt8Linear):
        layer.step = layer.step * gain.abs().clamp(min=1e-20)  # runtimes want positive steps
        layer.weight = layer.weight * gain.sign().to(torch.int8)
    else:
        layer.weight.mul_(gain[:, None] if isinstance(layer, nn.Linear) else gain)
    layer.bias.mul_(gain).add_(shift)
