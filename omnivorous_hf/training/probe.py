"""Training a head on a user's labels, from their settings to a saved model."""

import copy
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from ..checkpoints.saving import checkpoint_folder, save_head
from ..data.class_names import read_names
from ..data.fingerprints import load_trained, save_trained, scene_digests, unseen_examples, unseen_scenes
from ..data.labelled import LabelledScenes, Labels, UnlabelledScenes
from ..data.labelling import load_labelled
from ..data.scenes import Scenes
from ..data.sources import Location, Source, as_sources, load_scenes
from ..data.views import split_modalities
from ..heads import fitting
from ..heads.adapting import MAX_SCENES, fit_adapters
from ..heads.extraction import FeatureExtractor
from ..heads.predicting import Predictor
from ..heads.scoring import count_predictions
from ..heads.storage import assemble
from ..heads.tasks import Task, get_task
from ..matching.alignment_check import require_registered
from ..model.errors import InputError
from ..model.modalities import PHOTO, in_table_order
from ..model.modeling_omnivorous import load_model
from ..model.provenance import load_sensors
from ..utils.devices import Device, get_device

FINETUNE_EPOCHS = 2
FOR_PAIRS_TOO = ("encoding", "skip_unpaired", "rig", "registered")

type Check = Callable[[Source, list[Scenes]], None]  # refuses views that do not line up

logger = logging.getLogger(__name__)


def probe(
    model: str | PathLike,
    task: str,
    data: Source | Location,
    output: str | PathLike,
    *,
    head: str = "linear",
    modality: str | Sequence[str] = PHOTO,
    labels: Labels | str | Path | None = None,
    pairs: Source | Location = None,
    finetune: bool = False,
    max_scenes: int | None = None,
    precision: str = "auto",
    device: Device = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Fit a head on `model`'s features, score it on the test split if there is one, save it and return its record.

    With several modalities, as in "rgb,depth", it takes them together. It is also fitted on the other views of `data`,
    and on those of unlabelled `pairs`. `settings` are `size`, `epochs`, `neighbours` and `seed`.
    """
    load_sensors(model)
    chosen, inputs, [source] = get_task(task, head), in_table_order(split_modalities(modality)), as_sources(data)
    if finetune and head == "knn":
        raise InputError("a k-NN head has no loss to train with. Leave out --finetune, or use a linear head.")
    labels, device = labels if isinstance(labels, Labels) else Labels(labels), get_device(device)
    folder, began = checkpoint_folder(Path(output).expanduser(), overwrite, "a head"), time.monotonic()
    if names := task == "segmentation" and (labels.names or (labels.is_table and labels.location)):
        settings["name_classes"] = partial(read_names, names, labels.ignored, labels.column)
        settings["name_classes"]()  # a bad table stops the run before the work
    elif chosen.label_modality and (labels.is_table or labels.names):
        raise InputError(f"a {task} head has no classes. Give --labels a folder of {chosen.label_modality} files.")
    train = load_labelled(source, "train", inputs, chosen.label_modality, labels).thinned(max_scenes)
    test = _held_out(source, chosen, inputs, train)
    backbone = load_model(model).to(device)
    check = partial(require_registered, model=backbone, name=str(model))
    unlabelled = None if pairs is None else _pairs(pairs, source, inputs[0], test, max_scenes or MAX_SCENES, check)
    own = _own_views(source, chosen, inputs, train.scenes, check)
    paired = set(unlabelled.scenes.modalities) - {*inputs} if unlabelled else set()
    adapted = [*inputs[1:], *in_table_order(own | (paired - {chosen.label_modality} or paired))]
    trained = load_trained(backbone)
    test, trained_on = unseen_examples(test, trained) if test else (None, False)
    if trained_on:
        logger.warning("The backbone was trained on the test scenes, so their metrics lean high.")
    extractor = FeatureExtractor(backbone, precision)
    fitted = fitting.fit_head(extractor, chosen, head, train, inputs[0], adapted=adapted, fused=len(inputs), **settings)
    epochs, seed = settings.get("epochs"), settings.get("seed", 0)
    if finetune:
        fitting.finetune(fitted, backbone, train, inputs[0], epochs or FINETUNE_EPOCHS, seed)
        extractor = FeatureExtractor(backbone, precision)
    fitted_on: list[LabelledScenes | UnlabelledScenes] = [train.thinned(max_scenes or MAX_SCENES)]
    fitted_on += [unlabelled] if unlabelled else []
    fit_adapters(
        fitted, extractor, fitted_on if own or inputs[1:] else fitted_on[1:], [inputs[0], *adapted], epochs, seed
    )
    used: list[LabelledScenes | UnlabelledScenes] = [train, *fitted_on[1:]]
    trained |= {digest for part in used for digest in _digests(part)}
    stored = assemble(fitted, backbone, inputs=inputs, adapted=adapted, ignore=labels.ignored, trained_frames=True)
    record: dict[str, Any] = {
        "task": task,
        "head": head,
        "modalities": inputs,
        "adapted": adapted,
        "finetuned": finetune,
        "data": [{"name": part.scenes.title, "scenes": len(part.numbers)} for part in used],
        "seconds": time.monotonic() - began,
        "test": {},
        "trained_on": trained_on,
    }
    try:
        if test:
            predictor = Predictor.around(copy.deepcopy(stored), fitted.processor, precision)
            counts = count_predictions(predictor, test.thinned(max_scenes), inputs)
            record["test"] = {name: float(value) for name, value in chosen.summarize(counts.sum(0)).items()}
    finally:  # a fault among the test frames must not cost the head
        with folder.writing() as staging:
            save_trained(staging, trained)
            save_head(staging, stored, fitted, backbone, record)
        logger.info("Saved %s", folder.path)
    return record


def _pairs(
    pairs: Source | Location, source: Source, modality: str, test: LabelledScenes | None, limit: int, check: Check
) -> UnlabelledScenes:
    """They are read as the data is, unless they are a `Source`. The head's test scenes are left out."""
    if not isinstance(pairs, Source):
        pairs = Source(pairs, **{name: getattr(source, name) for name in FOR_PAIRS_TOO})
    scenes = load_scenes(pairs)
    if modality not in scenes.modalities:
        raise InputError(f"{scenes.name} has no {modality}, from which its other views would learn. Check --pairs.")
    scenes, unseen, _ = unseen_scenes(scenes, _digests(test) if test else set(), limit)
    if not unseen:
        raise InputError(f"{scenes.name} holds only the scenes that the head is scored on. Give other --pairs.")
    check(pairs, [scenes])
    return UnlabelledScenes(scenes, list(scenes.spread(limit)))


def _digests(examples: LabelledScenes | UnlabelledScenes) -> set[int]:
    scenes = examples.scenes
    rows = map(scenes.fetch, () if scenes.generated else examples.numbers)
    return {digest for row in rows for digest in scene_digests(scenes, row, scenes.modalities)} - {0}


def _own_views(source: Source, task: Task, inputs: list[str], scenes: Scenes, check: Check) -> set[str]:
    """What the data has besides the inputs and the labels, if it lines up with them. Several inputs must."""
    views = set(scenes.modalities) - {task.label_modality, *inputs}
    views &= set(split_modalities(source.modalities)) if source.modalities else views
    try:
        if views or inputs[1:]:
            check(source, [scenes])
    except InputError as error:
        if inputs[1:]:
            raise
        logger.warning("The head learns no other view from %s", error)
        return set()
    return views


def _held_out(source: Source, task: Task, inputs: list[str], train: LabelledScenes) -> LabelledScenes | None:
    if train.scenes.split != "train":
        return None
    try:
        test = load_labelled(source, "test", inputs, task.label_modality, train.labels)
    except InputError as error:
        logger.warning("The head will not be scored: %s", error)
        return None
    return test if test.scenes.split in ("test", "validation") else None
