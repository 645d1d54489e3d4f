"""Running student and teacher over scenes, and keeping only what the figures need."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from ..devices import in_batches
from ..model.modalities import PHOTO
from ..model.modeling_omnivorous import POOLINGS, OmnivorousDinov2Model, Teacher, drop_registers, pool
from ..model.precision import speed_up
from ..shelf import Shelf

MODELS = ("student", "teacher")
SIZE, EXAMPLES = 224, 4

Pictures = dict[str, Tensor]


@dataclass
class Example:
    pictures: Pictures
    patches: Tensor  # (models, views, patches, width)


@dataclass
class Features:
    pooled: Shelf = field(default_factory=Shelf)  # per view: (models, poolings, width)
    places: dict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))  # by modality and scene
    fidelity: list[tuple[float, float]] = field(default_factory=list)  # per photo: CLS, patches
    examples: list[Example] = field(default_factory=list)
    scenes: int = 0

    def add(self, pictures: Pictures, tokens: Tensor) -> None:
        pooled = torch.stack([pool(tokens, pooling) for pooling in POOLINGS], dim=2).cpu()
        for view, modality in enumerate(pictures):
            self.places[modality][self.scenes] = len(self.pooled)
            self.pooled.append(pooled[:, view])
            if modality == PHOTO:
                cosine = F.cosine_similarity(tokens[0, view], tokens[1, view], dim=-1)
                self.fidelity.append((cosine[0].item(), cosine[1:].mean().item()))
        if len(self.examples) < EXAMPLES:
            self.examples.append(Example(pictures, tokens[:, :, 1:].cpu()))
        self.scenes += 1


def speed_up_both(model: OmnivorousDinov2Model, teacher: Teacher, precision: str) -> None:
    speed_up(model.encoder, model.tokens, precision)
    speed_up(teacher, lambda pixels: teacher(pixels, model.trunk(pixels)), precision)


@torch.no_grad()
def paired_tokens(
    model: OmnivorousDinov2Model, teacher: Teacher, scenes: Iterable[Pictures]
) -> Iterator[tuple[Pictures, Tensor]]:
    """Each scene with its tokens (models, views, 1 + patches, width)."""
    processor = model.processor
    for batch in in_batches(scenes, lambda scene: torch.stack(list(scene.values())), model.device):
        pixels = processor.standardize(
            torch.stack([view for scene in batch for view in scene.values()]).to(model.device)
        )
        hidden = model.trunk(pixels)
        student = drop_registers(model.adapter(hidden), model.first_patch)
        tokens = torch.stack([student, drop_registers(teacher(pixels, hidden), teacher.first_patch)])
        yield from zip(batch, tokens.split(list(map(len, batch)), dim=1), strict=True)


def extract_features(model: OmnivorousDinov2Model, teacher: Teacher, scenes: Iterable[Pictures]) -> Features:
    features = Features()
    for pictures, tokens in paired_tokens(model, teacher, scenes):
        features.add(pictures, tokens)
    return features
