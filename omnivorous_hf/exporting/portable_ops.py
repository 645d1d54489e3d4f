"""torch's resampling for frames of any size, from operations that both runtimes compute as torch does.

ONNX has no adaptive pooling, OpenVINO ignores `antialias`, and each picks other nearest pixels. The work grows with
the frame's pixels and no faster.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class PortableOps(TorchFunctionMode):
    """Within it, these stand in for torch's own."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is F.interpolate and (along := _MODES.get((kwargs["mode"], kwargs["antialias"]))):
            return _along_both(along, args[0], kwargs["size"])
        if function is F.adaptive_max_pool2d:
            return _along_both(_cell_maxima, *args)
        if function is Tensor.isnan:
            return _is_nan(*args)
        if function is Tensor.clamp and args[0].ndim == 4:  # OpenVINO would turn a picture's holes into a bound
            return torch.where(_is_nan(args[0]), args[0], function(*args, **kwargs))
        if function is Tensor.nan_to_num and len(args) == 2:  # frames hold no infinity by now, and each test is a pass
            return torch.where(_is_nan(args[0]), float(args[1]), args[0])
        return function(*args, **kwargs)


def _is_nan(values: Tensor) -> Tensor:
    """On a CPU without AVX-512, OpenVINO's IsNaN is wrong once it is fused with its neighbours."""
    return ~(values == values)


def _along_both(along: Callable[[Tensor, int], Tensor], values: Tensor, size: Sequence[int]) -> Tensor:
    """`along` resizes the rows, which runtimes copy far faster than single values."""
    return along(along(values, size[0]).mT, size[1]).mT


def _centres(old: int, new: int) -> tuple[Tensor, Tensor]:
    """Of the new rows among the old, and the distance between them."""
    scale = torch.full((), old, dtype=torch.float32) / new
    return (torch.arange(new, dtype=torch.float32) + 0.5) * scale, scale


def _nearest(values: Tensor, new: int) -> Tensor:
    old = values.shape[-2]
    return values.index_select(-2, _centres(old, new)[0].long().clamp(max=old - 1))


def _antialiased(values: Tensor, new: int, radius: int = 1) -> Tensor:
    """Bilinear, or bicubic with a `radius` of 2."""
    old = values.shape[-2]
    centres, scale = _centres(old, new)
    centres, reach = centres[:, None], radius * scale.clamp(min=1)
    first, last = (centres - reach + 0.5).long().clamp(min=0), (centres + reach + 0.5).long().clamp(max=old) - 1
    places = first + torch.arange(torch.sym_max(2 * radius, (2 * radius * old + new - 1) // new))
    x = (radius * (places + 0.5 - centres).abs() / reach).clamp(max=radius)
    weights = 1 - x if radius == 1 else torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (1 - x) * (2 - x) ** 2 / 2)
    weights = weights * (places <= last)
    weights = weights / weights.sum(1, keepdim=True)
    # Spare places repeat the last, so that NaN spreads just as far as in torch.
    return (weights[..., None] * _rows(values, places.minimum(last))).sum(-2)


def _cell_maxima(values: Tensor, new: int) -> Tensor:
    old, cells = values.shape[-2], torch.arange(new)[:, None]
    first, last = cells * old // new, ((cells + 1) * old - 1) // new
    return _rows(values, (first + torch.arange(old // new + 2)).minimum(last)).amax(-2)


def _rows(values: Tensor, places: Tensor) -> Tensor:
    return values.index_select(-2, places.flatten()).unflatten(-2, places.shape)


_MODES: dict[tuple[str, bool], Callable[[Tensor, int], Tensor]] = {
    ("nearest-exact", False): _nearest,
    ("bilinear", True): _antialiased,
    ("bicubic", True): partial(_antialiased, radius=2),
}
