"""Evaluating a checkpoint or a head on a source."""

import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

import torch
from tqdm.auto import tqdm

from ..data.fingerprints import load_trained, unseen_examples, unseen_scenes
from ..data.labelled import LabelledScenes, Labels
from ..data.previews import usable_pictures
from ..data.scenes import Scenes
from ..data.skips import SkippedScenes
from ..data.sources import Location, Source, as_sources, find_scenes, require_usable
from ..heads.extraction import FeatureExtractor
from ..heads.storage import is_head
from ..heads.tasks import TASKS, get_task
from ..model.errors import InputError
from ..model.modalities import PHOTO
from ..model.modeling_omnivorous import OmnivorousDinov2Model, Teacher, load_model
from ..model.provenance import RECORD, load_sensors
from ..utils.devices import Device, get_device
from ..utils.outputs import OutputFolder
from .correspondence import correspondence_rows
from .features import SIZE, Example, both_to_low_precision, extract_features, teacher_galleries
from .heads import head_metrics
from .matching import matching_rows
from .metrics import Metrics, compute_metrics, fidelity, keep_better
from .places import JSON, PAGE, RADIUS, evaluate_places
from .plain import PLAIN, plain_picture
from .probes import Row, probe_rows, split_examples
from .report import render_report

CHOICES = ("retrieval", *TASKS, "transfer", "correspondence", "matching")
FIDELITY_SCENES, MIN_UNSEEN = 64, 5

logger = logging.getLogger(__name__)


def evaluate(
    model: str | PathLike,
    data: Source | Location = None,
    output: str | PathLike | None = None,
    *,
    tasks: Sequence[str] = ("retrieval",),
    split: str = "test",
    teacher: str | None = None,
    shifted: bool = False,
    max_scenes: int = 3072,
    head: str = "linear",
    modality: str | None = None,
    poses: str | PathLike | None = None,
    radius: float = RADIUS,
    labels: Labels = Labels(),  # noqa: B008
    precision: str = "auto",
    device: Device = None,
    overwrite: bool = False,
) -> Metrics:
    """Measure an encoder beside its teacher, or a head on `modality`, on the held-out scenes of `data`.

    With `poses`, measure recall by place instead. Writes the report if `output` is given.
    """
    if poses:
        settings: Metrics = {"max_scenes": max_scenes, "precision": precision, "device": device, "overwrite": overwrite}
        return evaluate_places(model, data, poses, output, modality=modality, radius=radius, **settings)
    folder = OutputFolder(Path(output).expanduser(), "a report", (JSON, PAGE), overwrite) if output else None
    [source], device = as_sources(data), get_device(device)
    load_sensors(model)
    shown: list[Example] = []
    if is_head(model):
        if teacher or shifted or tuple(tasks) != ("retrieval",):
            raise InputError(f"{model} is a head, and is scored on its own task. Leave out the options of an encoder.")
        metrics = head_metrics(model, source, split, modality, labels, max_scenes, precision, device)
    elif modality:
        raise InputError(f"{model} is an encoder, and --modality is for a head or --poses. Use --modalities.")
    else:
        metrics, shown = _encoder_metrics(
            model, source, split, tasks, teacher, shifted, max_scenes, head, labels, precision, device
        )
    if folder:
        with folder.writing() as staging:
            (staging / JSON).write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")
            (staging / PAGE).write_text(render_report(metrics, shown), encoding="utf-8", errors="replace")
    return metrics


def _encoder_metrics(
    model: str | PathLike,
    source: Source,
    split: str,
    tasks: Sequence[str],
    teacher: str | None,
    shifted: bool,
    max_scenes: int,
    head: str,
    labels: Labels,
    precision: str,
    device: torch.device,
) -> tuple[Metrics, list[Example]]:
    scenes = find_scenes(source, split)
    chosen = _choose_tasks(tasks, scenes, labels)
    if chosen & {"retrieval", "correspondence", "matching"}:
        require_usable(scenes, source)
    examples = {
        name: split_examples(source, get_task(name, "linear" if name == "classification" else head), labels, max_scenes)
        for name in TASKS
        if name in chosen
    }
    student = load_model(model).to(device)
    frozen, trained = student.load_teacher(teacher), load_trained(student)
    if scenes.held_back:  # of a source that is wholly new to the model, all can be scored
        whole = find_scenes(replace(source, hold_out=False), split)
        scenes = scenes if unseen_scenes(whole, trained, max_scenes)[2] else whole
    scenes, overlap = _without_trained(student, scenes, trained, max_scenes)
    for name, (fitted_on, scored_on) in examples.items():
        unseen, trained_on = unseen_examples(scored_on, trained)
        examples[name], overlap["trained_on"] = (fitted_on, unseen), overlap["trained_on"] or trained_on
    if overlap["trained_on"]:
        logger.warning("The model was trained on these scenes, so the metrics say nothing about new ones.")
    for name in scenes.modalities:
        student.warn_if_untrained(name, painted=PHOTO in scenes.modalities and chosen == {"retrieval"})
    metrics: Metrics = overlap | {
        "model": str(model),
        "teacher_name": frozen.origin["teacher"],
        "data": scenes.name,
        "data_title": scenes.title + (", seen in training" if overlap["trained_on"] else ""),
        "split": "train" if overlap["trained_on"] else scenes.split,
        "held_back": scenes.held_back and not overlap["trained_on"],
        "protocol": "shifted" if shifted else "registered",
        "painted": student.expects_painted_maps and PHOTO in scenes.modalities,
        "tasks": _probe(student, frozen, examples, head, "transfer" in chosen, precision),
    }
    exact = _exact_fidelity(student, frozen, scenes, max_scenes) if "retrieval" in chosen else {}
    if "matching" in chosen:
        metrics["matching"] = matching_rows(student, scenes, max_scenes, precision)
    both_to_low_precision(student, frozen, precision)
    shown: list[Example] = []
    if "retrieval" in chosen:
        found, shown = _retrieval(student, frozen, scenes, max_scenes, shifted, metrics["painted"])
        metrics |= found | exact | {f"{metrics['protocol']}_r1": found["student"]["patch_mean"]["r1"]}
    if "correspondence" in chosen:
        metrics["tasks"] += correspondence_rows(student, frozen, scenes, max_scenes)
    return metrics, shown


def _retrieval(
    student: OmnivorousDinov2Model, teacher: Teacher, scenes: Scenes, limit: int, shifted: bool, painted: bool
) -> tuple[Metrics, list[Example]]:
    skips, total = SkippedScenes(scenes.count), scenes.count and min(scenes.count, limit)
    drawn = partial(usable_pictures, scenes, limit, SIZE, student.device, shifted=shifted)
    features = extract_features(
        student, teacher, tqdm(drawn(skips, painted=painted), "Evaluating", total, unit="scene")
    )
    better = []
    if not painted and PLAIN.keys() & scenes.modalities:
        plain = drawn(SkippedScenes(scenes.count, quiet=True), draw=plain_picture)
        galleries = teacher_galleries(student, teacher, tqdm(plain, "Plain maps", total, unit="scene"), PLAIN)
        better = keep_better(features.galleries["teacher"], galleries)
    about = {"teacher_plain": better, "scenes": features.scenes, "skipped": list(skips.problems.values())}
    return about | compute_metrics(features), features.examples


def _without_trained(
    model: OmnivorousDinov2Model, scenes: Scenes, trained: set[int], limit: int
) -> tuple[Scenes, Metrics]:
    """Where hardly a scene is new to the model, all are scored, as what they are: training scenes."""
    rest, unseen, seen = unseen_scenes(scenes, trained, limit)
    if (seen and unseen < MIN_UNSEEN) or ("trained_frames" not in model.provenance and _is_in_record(model, scenes)):
        return scenes, {"trained_on": True, "left_out_as_trained": 0}
    if seen:
        logger.warning("Left out %d scenes that the model was trained on.", seen)
    return rest, {"trained_on": False, "left_out_as_trained": seen}


def _is_in_record(model: OmnivorousDinov2Model, scenes: Scenes) -> bool:
    """A checkpoint without digests still names the sources that it took whole."""
    with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        sources = json.loads(Path(model.origin["teacher"], RECORD).read_bytes())["data"]
        return scenes.split in ("train", None) and {"name": scenes.title, "scenes": scenes.count} in sources
    return False


def _choose_tasks(tasks: Iterable[str], scenes: Scenes, labels: Labels) -> set[str]:
    """`all` is whatever the data has labels for. `transfer` on its own brings the dense probes with it."""
    names = {
        name
        for task in ([tasks] if isinstance(tasks, str) else tasks)
        for name in task.lower().replace(",", " ").split()
    }
    if unknown := names - {*CHOICES, "all"}:
        raise InputError(f"unknown task {min(unknown)!r}. Choose from {', '.join(CHOICES)} or all.")
    dense = {name for name, task in TASKS.items() if {PHOTO, task.label_modality} <= set(scenes.modalities)}
    if "all" in names:
        names |= {
            "retrieval",
            "transfer",
            "correspondence",
            "matching",
            *dense,
            *(["classification"] if labels.is_table else []),
        }
    elif "transfer" in names and not names & TASKS.keys():
        names |= dense or {"depth"}
    if labels.location and not labels.is_table and len(names & TASKS.keys()) != 1:
        raise InputError(f"{labels.location}: a folder of labels serves one task. Name that one in --tasks.")
    return names


def _probe(
    student: OmnivorousDinov2Model,
    teacher: Teacher,
    examples: dict[str, tuple[LabelledScenes, LabelledScenes]],
    head: str,
    transfer: bool,
    precision: str,
) -> list[Row]:
    if not examples:
        return []
    original = load_model(teacher.origin["teacher"], teacher.origin["teacher_revision"]).to(student.device)
    extractors = [FeatureExtractor(backbone, precision) for backbone in (student, original)]
    return [
        row for name, pair in examples.items() for row in probe_rows(extractors, TASKS[name], head, *pair, transfer)
    ]


def _exact_fidelity(student: OmnivorousDinov2Model, teacher: Teacher, scenes: Scenes, limit: int) -> Metrics:
    """In float32, because the rounding of a lower precision would be counted as forgetting."""
    pictures = usable_pictures(
        scenes, min(limit, FIDELITY_SCENES), SIZE, student.device, skips=SkippedScenes(scenes.count, quiet=True)
    )
    return fidelity(extract_features(student, teacher, ({PHOTO: views[PHOTO]} for views in pictures if PHOTO in views)))
