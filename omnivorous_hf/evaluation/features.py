"""Running student and teacher over scenes, and keeping only what the figures need."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from ..model.image_processing_omnivorous import OmnivorousImageProcessor
from ..model.modalities import PHOTO
from ..model.modeling_omnivorous import OmnivorousDinov2Model, Teacher

MODELS = ("student", "teacher")
POOLINGS = ("patch_mean", "cls")
EXAMPLES = 4


@dataclass
class Example:
    pictures: dict[str, Tensor]
    patches: Tensor  # (models, views, patches, width)


@dataclass
class Features:
    # modality -> scene number -> (models, poolings, width)
    pooled: dict[str, dict[int, Tensor]] = field(default_factory=lambda: defaultdict(dict))
    fidelity: list[tuple[float, float]] = field(default_factory=list)  # per photo: CLS, patches
    examples: list[Example] = field(default_factory=list)
    scenes: int = 0

    def add(self, pictures: dict[str, Tensor], tokens: Tensor) -> None:
        """`tokens` is (models, views, 1 + patches, width)."""
        pooled = torch.stack([tokens[:, :, 1:].mean(2), tokens[:, :, 0]], dim=2).cpu()
        for view, modality in enumerate(pictures):
            self.pooled[modality][self.scenes] = pooled[:, view]
            if modality == PHOTO:
                cosine = F.cosine_similarity(tokens[0, view], tokens[1, view], dim=-1)
                self.fidelity.append((cosine[0].item(), cosine[1:].mean().item()))
        if len(self.examples) < EXAMPLES:
            self.examples.append(Example(pictures, tokens[:, :, 1:].cpu()))
        self.scenes += 1


@torch.no_grad()
def extract_features(model: OmnivorousDinov2Model, teacher: Teacher, scenes: Iterable[dict[str, Tensor]]) -> Features:
    features, processor = Features(), OmnivorousImageProcessor()
    for pictures in scenes:
        pixels = processor.standardize(torch.stack(list(pictures.values())).to(model.device))
        hidden = model.trunk(pixels)
        outputs = model.adapter(hidden), teacher(pixels, hidden)
        features.add(pictures, torch.stack([model.drop_registers(tokens) for tokens in outputs]))
    return features
