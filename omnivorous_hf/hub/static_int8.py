"""8-bit layers for an export: with ranges fixed from the user's frames, which runtimes fuse best."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.activations import GELUActivation

from ..model.int8 import balance, watching_inputs
from ..model.modeling_omnivorous import OmnivorousDinov2Model
from ..model.precision import first_block, relative_error, retreat

LEAST_MEAN_COSINE, LEAST_COSINE = 0.993, 0.99  # over the frames tried, and for the worst
FRAMES_AT_ONCE, FRAMES_TRIED = 4, 8
# A flat map is little but position in the first block, so its inputs need every level. Further up, channels that
# were quiet on the frames seen need room for other scenes; most of all an MLP's neurons, which fire rarely.
FIRST_BLOCK, OTHER_BLOCKS = {"moved": 1.0, "floor": 0.1}, {"moved": 0.8, "floor": 1.5}
NEURONS_HEADROOM = 1.3


class StaticInt8Linear(nn.Module):
    """Computes what the integers would give, and exports as QuantizeLinear and DequantizeLinear."""

    def __init__(
        self, layer: nn.Linear, seen: "Seen", siblings: list[nn.Linear], is_first: bool, reads_neurons: bool
    ) -> None:
        super().__init__()
        # No layer before the neurons can take a shift, which would cost a pass over the widest tensor.
        centre = 0 if reads_neurons else (seen.low + seen.high) / 2
        below, above = seen.low - centre, seen.high - centre
        balanced = balance(siblings, seen.mean, above.maximum(-below), **(FIRST_BLOCK if is_first else OTHER_BLOCKS))
        gain, _, weight, step, bias = balanced[siblings.index(layer)]
        headroom = NEURONS_HEADROOM if reads_neurons and not is_first else 1
        low, high = (below * gain).min().clamp(max=0), (above * gain).max().clamp(min=0) * headroom
        self.gain, self.shift = nn.Buffer(gain), None if reads_neurons else nn.Buffer(-centre * gain)
        self.weight, self.step = nn.Buffer(weight.T.contiguous()), nn.Buffer(step)
        self.bias = nn.Buffer(bias - step * (weight.float() @ ((seen.mean - centre) * gain)))
        self.scale = nn.Buffer((high - low).clamp(min=1e-12) / 255)
        self.zero = nn.Buffer((-low / self.scale).round().to(torch.uint8))
        self.zeros = nn.Buffer(torch.zeros(len(step), dtype=torch.int8))

    def forward(self, inputs: Tensor) -> Tensor:
        balanced = inputs if self.gain is None else inputs * self.gain
        balanced = balanced if self.shift is None else balanced + self.shift
        outputs = self._as_nodes(balanced) if torch.onnx.is_in_onnx_export() else self._simulated(balanced)
        return outputs if self.bias is None else outputs + self.bias

    def _simulated(self, inputs: Tensor) -> Tensor:
        levels = (inputs / self.scale + self.zero).round_().clamp_(0, 255).sub_(self.zero)
        return levels @ (self.weight * self.step * self.scale)

    def _as_nodes(self, inputs: Tensor) -> Tensor:
        node = torch.onnx.ops.symbolic
        levels = node("QuantizeLinear", (inputs, self.scale, self.zero), dtype=torch.uint8, shape=inputs.shape)
        levels = node("DequantizeLinear", (levels, self.scale, self.zero), dtype=torch.float32, shape=inputs.shape)
        weight = node(
            "DequantizeLinear",
            (self.weight, self.step, self.zeros),
            {"axis": 1},
            dtype=torch.float32,
            shape=self.weight.shape,
        )
        return levels @ weight


class Seen:
    """A layer's inputs, per channel."""

    def __init__(self, width: int) -> None:
        self.low, self.high = torch.full((width,), torch.inf), torch.full((width,), -torch.inf)
        self.total, self.count = torch.zeros(width), 0

    def add(self, inputs: Tensor) -> None:
        tokens = inputs.flatten(0, -2)
        self.low, self.high = self.low.minimum(tokens.amin(0)), self.high.maximum(tokens.amax(0))
        self.total, self.count = self.total + tokens.sum(0), self.count + len(tokens)

    @property
    def mean(self) -> Tensor:
        return self.total / self.count


@torch.no_grad()
def quantize(model: OmnivorousDinov2Model, pixels: Tensor) -> float:
    """Replace the linear layers that can bear it, and give their share."""
    names = {layer: name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}
    seen = {layer: Seen(layer.in_features) for layer in names}
    with watching_inputs(list(names), lambda layer, inputs: seen[layer].add(inputs)):
        for batch in pixels.split(FRAMES_AT_ONCE):
            model.tokens(batch)
    first, last_of_mlp = first_block(names), {_linears(block.mlp)[-1] for block in model.encoder.layer}
    fast = {}
    for layer, own in seen.items():
        # Query, key and value read the same tokens, which are then rounded once.
        siblings = [other for other in names if torch.equal(seen[other].total, own.total)]
        fast[layer] = StaticInt8Linear(layer, own, siblings, layer in first, layer in last_of_mlp)
    errors: dict[nn.Linear, float] = {}

    def measure(layer: nn.Linear, inputs: Tensor) -> None:
        errors[layer] = relative_error(fast[layer](inputs[:, ::8]), layer.forward(inputs[:, ::8]))

    tried = pixels[:: max(1, len(pixels) // FRAMES_TRIED) | 1]  # an odd stride meets both of two modalities
    with watching_inputs(list(names), measure):
        exact = model.tokens(tried)

    for place, layer in enumerate(first, 1):  # the first block's small errors grow the most, its last layer's above all
        errors[layer] += place

    def is_faithful(converted: list[nn.Linear]) -> bool:
        for layer, name in names.items():
            model.set_submodule(name, fast[layer] if layer in converted else layer)
        cosines = F.cosine_similarity(model.tokens(tried), exact, dim=-1)
        each = torch.stack([cosines[:, 0], cosines.mean(1)])
        return bool(each.mean(1).min() >= LEAST_MEAN_COSINE and each.min() >= LEAST_COSINE)

    retreat(errors, is_faithful)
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
