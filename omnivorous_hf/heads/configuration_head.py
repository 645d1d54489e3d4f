"""The configuration of a head with its backbone."""

from typing import Any

from transformers import AutoConfig, PreTrainedConfig


class OmnivorousHeadConfig(PreTrainedConfig):
    """`task` is depth, segmentation, normals or classification; `head` is linear, dpt or knn.

    In `modality_ids`, 0 is the modality that the head was fitted on, and each higher id has an adapter. The first
    `fused` ids are sensors that it takes together.
    """

    model_type = "omnivorous_head"
    sub_configs = {"backbone_config": AutoConfig}  # noqa: RUF012
    _auto_class = "AutoConfig"

    def __init__(
        self,
        backbone_config: Any = None,
        task: str = "segmentation",
        head: str = "linear",
        depth_range: tuple[float, float] = (0.1, 10.0),
        examples: int = 0,
        neighbours: int = 20,
        modality_ids: dict[str, int] | None = None,
        fused: int = 1,
        **kwargs: Any,
    ) -> None:
        if not isinstance(backbone_config, PreTrainedConfig):
            backbone_config = AutoConfig.for_model(**(backbone_config or {"model_type": "dinov2"}))
        self.backbone_config = backbone_config
        self.task, self.head = task, head
        self.depth_range = list(depth_range)
        self.examples, self.neighbours = examples, neighbours  # of a k-NN head
        self.modality_ids, self.fused = modality_ids or {}, fused
        super().__init__(**kwargs)
