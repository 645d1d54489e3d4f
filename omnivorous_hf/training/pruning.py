"""Skipping work whose result no loss reads."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


@contextmanager
def only_tokens(layer: nn.Module, kept: Tensor, tokens: int) -> Iterator[None]:
    """Inside, this token-wise layer computes the `kept` tokens alone, and gives zeros for the others."""

    def select(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0][:, kept]

    def spread(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output.new_zeros(len(output), tokens, output.shape[2]).index_copy(1, kept, output)

    with layer.register_forward_pre_hook(select), layer.register_forward_hook(spread):
        yield
