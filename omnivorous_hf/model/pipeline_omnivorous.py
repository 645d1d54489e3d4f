"""A transformers pipeline that takes a modality, keeps 16 bits and runs the fast path."""

import copy
from typing import Any

from transformers import Pipeline

from .files import ImageLike
from .image_processing_omnivorous import OmnivorousImageProcessor
from .modalities import PHOTO
from .modeling_omnivorous import POOLINGS, drop_registers, first_patch_of, pool
from .precision import inference_batch_size, to_low_precision
from .provenance import processor_settings, warn_if_untrained


class OmnivorousPipeline(Pipeline):
    """Gives one vector, as a list, per image.

    ```python
    embed = pipeline("omnivorous-embedding", model=checkpoint, trust_remote_code=True)
    vectors = embed(["0001.png", "0002.png"], modality="depth")
    ```
    """

    _load_processor = _load_image_processor = _load_feature_extractor = _load_tokenizer = False

    def __init__(self, *args: Any, precision: str = "auto", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.image_processor = OmnivorousImageProcessor(**processor_settings(self.model))
        self._batch_size = kwargs.get("batch_size") or inference_batch_size(self.device, 256)
        self.fast = copy.deepcopy(self.model)  # the caller's model stays as it is
        to_low_precision(self.fast.encoder, lambda pixels: self.fast(pixels)[0], precision)

    def _sanitize_parameters(self, pooling: str | None = None, **settings: Any) -> tuple[dict, dict, dict]:
        if "modality" in settings:
            warn_if_untrained(self.model, settings["modality"])
        return settings, {"pooling": pooling} if pooling else {}, {}

    def preprocess(self, image: ImageLike, modality: str = PHOTO, encoding: str | None = None) -> dict[str, Any]:
        picture, _ = self.image_processor.quick_picture(image, modality, encoding)
        return {"pixel_values": self.image_processor.standardize(picture[None]).to(self.model.dtype)}

    def _forward(self, inputs: Any, pooling: str = POOLINGS[0]) -> dict[str, Any]:
        tokens = self.fast(**inputs).last_hidden_state
        return {"vector": pool(drop_registers(tokens, first_patch_of(self.model.config)), pooling)}

    def postprocess(self, outputs: dict[str, Any]) -> list[float]:
        return outputs["vector"][0].tolist()
