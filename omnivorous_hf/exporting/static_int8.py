"""An 8-bit layer for an export: with ranges fixed from the user's frames, which runtimes fuse best."""

import torch
from torch import Tensor, nn
from torch.ao.quantization import PerChannelMinMaxObserver
from torch.nn import functional as F
from torch.onnx.ops import symbolic as _node

from ..model.int8 import smooth_quant

# A flat map is little but position in the first block, so its inputs need every level. Further up, channels that
# were quiet on the frames seen need room for other scenes; most of all an MLP's neurons, which fire rarely.
FIRST_BLOCK, OTHER_BLOCKS = {"moved": 1.0, "floor": 0.1}, {"moved": 0.8, "floor": 1.5}
NEURONS_HEADROOM = 1.3


class StaticInt8Linear(nn.Module):
    """Computes what the integers would give, and exports as QuantizeLinear and DequantizeLinear."""

    as_convolution = False

    def __init__(
        self,
        layer: nn.Linear,
        ranges: PerChannelMinMaxObserver,
        mean: Tensor,
        siblings: list[nn.Linear],
        is_first: bool,
        reads_neurons: bool,
    ) -> None:
        super().__init__()
        # No layer before the neurons can take a shift, which would cost a pass over the widest tensor.
        centre = 0 if reads_neurons else (ranges.min_val + ranges.max_val) / 2
        below, above = ranges.min_val - centre, ranges.max_val - centre
        settings = FIRST_BLOCK if is_first else OTHER_BLOCKS
        gain, _, weight, step, bias = smooth_quant(layer, siblings, mean, above.maximum(-below), **settings)
        headroom = NEURONS_HEADROOM if reads_neurons and not is_first else 1
        low, high = (below * gain).min().clamp(max=0), (above * gain).max().clamp(min=0) * headroom
        self.gain, self.shift = nn.Buffer(gain), None if reads_neurons else nn.Buffer(-centre * gain)
        self.weight, self.step = nn.Buffer(weight.T.contiguous()), nn.Buffer(step)
        self.bias = nn.Buffer(bias - step * (weight.float() @ ((mean - centre) * gain)))
        self.scale = nn.Buffer((high - low).clamp(min=1e-12) / 255)
        self.zero = nn.Buffer((-low / self.scale).round().to(torch.uint8))
        self.zeros = nn.Buffer(torch.zeros(len(step), dtype=torch.int8))

    def forward(self, inputs: Tensor) -> Tensor:
        balanced = inputs if self.gain is None else inputs * self.gain
        balanced = balanced if self.shift is None else balanced + self.shift
        outputs = self._as_nodes(balanced) if torch.compiler.is_compiling() else self._simulated(balanced)
        # With a flat bias and a batch of one, ONNX Runtime would fuse the two into a product in float32.
        return outputs if self.bias is None else outputs + self.bias[None, None]

    def _simulated(self, inputs: Tensor) -> Tensor:
        levels = (inputs / self.scale + self.zero).round_().clamp_(0, 255).sub_(self.zero)
        return levels @ (self.weight * self.step * self.scale)

    def _as_nodes(self, inputs: Tensor) -> Tensor:
        if not self.as_convolution:
            return self._levels(inputs) @ self._weights(self.weight, axis=1)
        row = self._levels(inputs[:, None].permute(0, 3, 1, 2))
        kernels = self._weights(self.weight.T[..., None, None], axis=0)
        return F.conv2d(row, kernels).permute(0, 2, 3, 1).squeeze(1)

    def _levels(self, inputs: Tensor) -> Tensor:
        levels = _node("QuantizeLinear", (inputs, self.scale, self.zero), dtype=torch.uint8, shape=inputs.shape)
        return _node("DequantizeLinear", (levels, self.scale, self.zero), dtype=torch.float32, shape=inputs.shape)

    def _weights(self, integers: Tensor, axis: int) -> Tensor:
        arguments = integers, self.step, self.zeros
        return _node("DequantizeLinear", arguments, {"axis": axis}, dtype=torch.float32, shape=integers.shape)


def suit_openvino_without_vnni(model: nn.Module) -> None:
    """There, 1 x 1 convolutions in 8 bits take half the time of products, and the exact GELU beats the tanh one."""
    for layer in model.modules():
        if isinstance(layer, StaticInt8Linear):
            layer.as_convolution = True
        elif isinstance(layer, nn.GELU):
            layer.approximate = "none"
