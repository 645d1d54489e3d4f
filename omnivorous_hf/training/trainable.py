"""Which weights of the adapter learn, directly or through LoRA."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from ..model.modeling_omnivorous import OmnivorousDinov2Model
from .recipe import Recipe

# LoRA's factors start at zero and near zero; this lets one learning rate serve with and without it.
LORA_SCALE = 32


@contextmanager
def trainable(model: OmnivorousDinov2Model, recipe: Recipe) -> Iterator[None]:
    """Inside, the recipe's weights need gradients. Afterwards the model has its stock modules, with LoRA merged."""
    blocks = model.encoder.layer[model.frozen_blocks :]
    # By type, because the names of the layers differ between releases of transformers.
    linear = {module for module in blocks.modules() if isinstance(module, nn.Linear)}
    in_attention = {module for block in blocks for module in block.attention.modules()}
    chosen = linear & in_attention if recipe.trained_layers == "attention" else linear
    if recipe.lora_rank is None:
        for module in linear - chosen:
            module.weight.requires_grad_(False)
        yield
        return

    from peft import LoraConfig, get_peft_model  # takes seconds to import

    targets = [name for name, module in model.named_modules() if module in chosen]
    settings = LoraConfig(r=recipe.lora_rank, lora_alpha=LORA_SCALE, use_rslora=True, target_modules=targets)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(recipe.seed)
        wrapped = get_peft_model(model, settings)
    yield
    wrapped.merge_and_unload()
