"""One step of training."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device
from torch import Tensor

from ..devices import autocast
from ..model.image_processing_omnivorous import OmnivorousImageProcessor
from ..model.modeling_omnivorous import OmnivorousDinov2Model, Teacher
from .batches import Batch
from .colours import recolour
from .negatives import NegativeQueue, related_scenes
from .objective import View, alignment_loss, anchor_loss
from .pruning import only_tokens
from .recipe import Recipe

MAX_TEMPERATURE = 100
# On a CPU, larger activations fall out of the cache and are mapped afresh from the kernel at each layer.
CPU_TOKENS_AT_ONCE = 1280


class Learner:
    def __init__(
        self, model: OmnivorousDinov2Model, teacher: Teacher, recipe: Recipe, accelerator: Accelerator
    ) -> None:
        self.model, self.recipe, self.accelerator = model, recipe, accelerator
        self.device = accelerator.device
        self.trunk: Callable[..., Tensor] = model.trunk
        self.adapter: Callable[..., Tensor] = model.adapter
        self.teacher: Callable[..., Tensor] = teacher
        self.last_mlps = [blocks[-2].get_submodule("mlp") for blocks in (model.adapter, teacher.top)]
        self.queue = NegativeQueue(recipe.queue)
        self.processor = OmnivorousImageProcessor()
        self.generator = torch.Generator(self.device).manual_seed(recipe.seed)
        self.log_temperature = torch.tensor(
            math.log(recipe.temperature), device=self.device, requires_grad=recipe.learn_temperature
        )
        weights = [weight for weight in (*model.parameters(), self.log_temperature) if weight.requires_grad]
        self.optimizer = accelerator.prepare(
            torch.optim.AdamW(weights, recipe.lr, recipe.betas, weight_decay=recipe.weight_decay, fused=True)
        )

    def compile(self) -> None:
        self.trunk, self.adapter, self.teacher = map(torch.compile, (self.trunk, self.adapter, self.teacher))

    def step(self, batch: Batch, rate: float) -> Tensor:
        """Learn from a batch at this share of the learning rate. Returns the two losses, without waiting for them."""
        losses = self._losses(send_to_device(batch, self.device, non_blocking=True))
        self.accelerator.backward(losses.sum())
        for group in self.optimizer.param_groups:
            group["lr"] = self.recipe.lr * rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return losses.detach()

    @torch.no_grad()
    def seconds_per_scene(self, size: int, views: int) -> float:
        """An estimate, from a timed forward pass and the number of such passes that a step is worth."""
        pixels = torch.zeros(4 if self.device.type == "cpu" else 64, 3, size, size, device=self.device)
        for _ in range(2):  # the first pass warms up
            start = time.perf_counter()
            with autocast(self.device):
                self.adapter(self.trunk(pixels)).sum().item()
        forward = (time.perf_counter() - start) / len(pixels)
        upper = 1 - self.model.frozen_blocks / self.model.config.num_hidden_layers
        backward = 2 if self.recipe.trained_layers == "all" and not self.recipe.lora_rank else 1.4
        taught = views if self.recipe.map_target == "itself" else 1
        return forward * (views + upper * (backward * views + taught))

    def _losses(self, batch: Batch) -> Tensor:
        recipe, counts = self.recipe, batch.counts
        pixels = self.processor.standardize(recolour(batch, recipe, self.generator))
        taught = counts if recipe.map_target == "itself" else counts[:1]
        tokens = (pixels.shape[-1] // self.model.config.patch_size) ** 2
        patches = torch.randperm(tokens, generator=self.generator, device=self.device)[: recipe.patches]
        with self._pruned(patches, tokens):
            with torch.no_grad():
                hidden = self._run(self.trunk, tokens, pixels)
                target = self._run(self.teacher, tokens, pixels[: sum(taught)], hidden[: sum(taught)])
            views = self._views(self._run(self.adapter, tokens, hidden), batch.windows, counts)
        targets = self._views(target, batch.windows, taught) * (len(counts) // len(taught))
        temperature = self.log_temperature.exp().clamp(max=MAX_TEMPERATURE)
        earlier = [self.queue.exchange(slot, view.pooled(), batch.places) for slot, view in enumerate(views)]
        related = related_scenes(batch.places, batch.places)
        alignment = alignment_loss(views, earlier, related, patches, temperature, recipe)
        return torch.stack([alignment, anchor_loss(views, targets, patches, recipe)])

    def _pruned(self, patches: Tensor, tokens: int) -> AbstractContextManager[None]:
        """Where the losses read only CLS and the sampled patches, the last MLPs skip the rest.

        Not on a GPU, where hooks that come and go would undo compilation.
        """
        if self.recipe.mean_weight or self.recipe.smallest_window < 1 or self.device.type != "cpu":
            return nullcontext()
        first = self.model.first_patch
        return only_tokens(self.last_mlps, torch.cat([patches.new_zeros(1), first + patches]), first + tokens)

    def _run(self, part: Callable[..., Tensor], tokens: int, *inputs: Tensor) -> Tensor:
        pieces = math.ceil(len(inputs[0]) * tokens / CPU_TOKENS_AT_ONCE) if self.device.type == "cpu" else 1
        with autocast(self.device):
            return torch.cat([part(*piece) for piece in zip(*(x.chunk(pieces) for x in inputs), strict=True)])

    def _views(self, tokens: Tensor, windows: Tensor, counts: list[int]) -> list[View]:
        return list(
            map(View, self.model.drop_registers(tokens).float().split(counts), windows[: len(tokens)].split(counts))
        )
