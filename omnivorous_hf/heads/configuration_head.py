"""The configuration of a head with its backbone."""

from typing import Any

from transformers import AutoConfig, PreTrainedConfig


class OmnivorousHeadConfig(PreTrainedConfig):
    """`task` is depth, segmentation, normals or classification; `head` is linear, dpt or knn."""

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
        **kwargs: Any,
    ) -> None:
        if not isinstance(backbone_config, PreTrainedConfig):
            backbone_config = AutoConfig.for_model(**(backbone_config or {"model_type": "dinov2"}))
        self.backbone_config = backbone_config
        self.task, self.head = task, head
        self.depth_range = list(depth_range)
        self.examples, self.neighbours = examples, neighbours  # of a k-NN head
        super().__init__(**kwargs)
