"""A checkpoint with no data: from a shipped adapter, or by training on generated scenes."""

import logging
from os import PathLike
from pathlib import Path

from ..checkpoints.adapters import Adapter
from ..checkpoints.saving import checkpoint_folder, save_encoder
from ..data.sources import Source
from ..data.sources.generated.synthetic import KINDS, synthetic_scenes
from ..model.errors import InputError
from ..model.modeling_omnivorous import load_model
from ..utils.devices import Device, get_device
from .recipe import load_recipe
from .run import Record, train
from .state import STATE
from .trainable import split_model

SMALL = "facebook/dinov2-small"

logger = logging.getLogger(__name__)


def ready(
    output: str | PathLike, model: str | PathLike = SMALL, *, overwrite: bool = False, device: Device = None
) -> Record:
    """Write the ready model of a stock DINOv2, and return the record of the run that trained it.

    Without a shipped adapter for it, that run happens now, on `device`. Call it again to go on if it was stopped.
    """
    path, device = Path(output).expanduser(), get_device(device)
    folder, encoder = checkpoint_folder(path, overwrite), load_model(model)
    if encoder.provenance:
        raise InputError(f"{model} has been trained already. Give a stock DINOv2, such as {SMALL}.")
    if (adapter := Adapter.shipped_for(encoder)) is None:
        logger.info("No adapter ships for %s, so one is trained now, on generated scenes.", model)
        resume = (path / STATE).exists() and not overwrite
        return train(ready_sources(), path, model, "ready", overwrite=overwrite, resume=resume, device=device)
    adapter.apply(encoder)
    split_model(encoder, load_recipe(frozen_share=adapter.record["recipe"]["frozen_share"]))
    encoder.provenance["trained_frames"] = 0
    with folder.writing() as staging:
        save_encoder(staging, encoder, adapter.record)
    return adapter.record


def ready_sources() -> list[Source]:
    """Each kind of scene is a source, so that a batch's scenes are alike and hard to tell apart."""
    return [Source(synthetic_scenes(kind), share) for kind, (share, _) in KINDS.items()]
