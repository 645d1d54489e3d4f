"""The matcher that commands use."""

from os import PathLike

from ..matching.matcher import Matcher
from ..model.modeling_omnivorous import load_model
from ..model.provenance import add_modalities
from ..utils.devices import Device, get_device
from .adapters import Adapter


def load_matcher(name: str | PathLike, *, precision: str = "auto", device: Device = None) -> Matcher:
    """A stock DINOv2 becomes its ready model first, where one ships."""
    device, model = get_device(device), load_model(name)
    if not model.provenance and (ready := Adapter.shipped_for(model)):
        ready.apply(model)
        model.config.omnivorous = {}
        add_modalities(model.provenance, ready.record["modalities"])
    return Matcher(model.to(device), precision=precision)
