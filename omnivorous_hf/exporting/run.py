"""An encoder or a head for ONNX Runtime or OpenVINO, checked against its source before it is written."""

import json
import logging
import tempfile
from collections import defaultdict
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ..checkpoints.saving import CODE
from ..data.sources import Location, Source, as_sources
from ..data.views import split_modalities
from ..heads.storage import class_names, is_head, load_head
from ..model.errors import InputError
from ..model.modalities import PHOTO
from ..model.modeling_omnivorous import load_model
from ..model.precision import has_int8, has_vnni
from ..model.provenance import provenance_of, warn_if_untrained
from ..model.resizing import crop_to_aspect
from ..model.sizes import PATCH_SIZE, checked_size
from ..utils.devices import Device, get_device
from ..utils.digests import weights_digest
from ..utils.outputs import OutputFolder
from .graphs import EncoderGraph, Graph, HeadGraph
from .quantizing import quantize
from .readme import README, render_readme
from .runtimes import FILE_NAMES, Runner, convert_to_openvino, open_export, require_libraries
from .samples import Scene, sample_scenes
from .static_int8 import suit_openvino_without_vnni

RECORD = "export.json"
HEAD_CALIBRATION_SIZE = 224  # the ranges are much the same at larger sizes, which take far longer
CALIBRATION_SCENES, CHECKED_ASPECTS = 12, (4 / 3, 1, 3 / 4)
MIN_COSINE = {False: 0.999, True: 0.99}  # without and with int8
MIN_AGREEMENT, CALIBRATED_AGREEMENT = 0.97, 0.985

logger = logging.getLogger(__name__)


@torch.no_grad()
def export(
    model: str | PathLike,
    output: str | PathLike,
    format: str = "onnx",
    *,
    raw: bool = False,
    int8: bool = False,
    data: Source | Location = None,
    modality: str | None = None,
    size: int | None = None,
    crop: bool = True,
    device: Device = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write an encoder or a head, and give its record, with the metrics of its check.

    With `raw`, it takes a frame of `modality` as the sensor stores it; without, a batch of `pixel_values`.
    `data` holds frames to calibrate `int8` on and to check with: scenes, or a folder of one `modality`.
    `device` computes the answers to check against; the export itself is made and run on the CPU.
    """
    require_libraries(format)
    device, [source] = get_device(device), as_sources(data)
    if size and checked_size(size)["shortest_edge"] % PATCH_SIZE:
        raise InputError(
            f"the size {size} is no multiple of {PATCH_SIZE}. Try {round(size / PATCH_SIZE) * PATCH_SIZE}."
        )
    if raw and source.encoding not in (None, "plain"):
        raise InputError("--raw takes plain values, and cannot undo an encoding. Unpack the frames, and leave it out.")
    names = (FILE_NAMES[format], RECORD, README, "model.bin" if format == "openvino" else "model.onnx.data")
    folder = OutputFolder(
        Path(output).expanduser(), "an export", (*names, "preprocessor_config.json", *CODE), overwrite
    )
    if (folder.path / "config.json").exists():
        raise InputError(f"{folder.path} holds a checkpoint. Export into a folder of its own.")
    graph = _load_graph(model, modality, raw, size, crop)
    scenes = sample_scenes(source, graph.modalities, len(CHECKED_ASPECTS) + int8 * CALIBRATION_SCENES, graph.size)
    stride = max(1, len(scenes) // len(CHECKED_ASPECTS))
    cases = _cases(graph, scenes[::stride])
    expected = [[value.cpu() for value in graph.to(device)([one.to(device) for one in inputs])] for _, inputs in cases]
    graph.cpu()

    record = {"format": format, "raw": raw, "int8_share": 0.0} | _describe(graph, cases[0][1])
    if int8:
        if source.location is None:
            logger.warning("Calibrating on generated scenes. --data with your own frames fits them better.")
        record["int8_share"] = _quantize(graph, [scene for n, scene in enumerate(scenes) if n % stride] or scenes)
        if format == "openvino" and has_int8(cpu := torch.device("cpu")) and not has_vnni(cpu):
            suit_openvino_without_vnni(graph)
    with folder.writing() as staging, tempfile.TemporaryDirectory(dir=staging) as scratch:
        onnx_file = (staging if format == "onnx" else Path(scratch)) / FILE_NAMES["onnx"]
        graph.write(onnx_file, like=cases[0][1])
        if format == "openvino":
            convert_to_openvino(onnx_file, staging / FILE_NAMES[format])
        least = MIN_AGREEMENT if isinstance(graph, HeadGraph) else MIN_COSINE[int8]
        record[graph.measure] = _check(graph, open_export(staging / FILE_NAMES[format]), cases, expected, least)
        if not raw:
            graph.processor.save_pretrained(staging)
        (staging / README).write_text(render_readme(record, graph), encoding="utf-8")
        (staging / RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    return record


def _load_graph(name: str | PathLike, modality: str | None, raw: bool, size: int | None, crop: bool) -> Graph:
    kind, model = (HeadGraph, load_head(name)) if is_head(name) else (EncoderGraph, load_model(name))
    processor, entry = model.processor, provenance_of(model)
    processor.size = checked_size(size) if size else processor.size
    processor.do_center_crop &= crop
    if modality:
        modalities = split_modalities(modality)
    elif kind is HeadGraph:
        modalities = entry.get("inputs") or entry.get("modalities", [PHOTO])[:1]
    else:
        modalities = [PHOTO] if raw else []
    if kind is EncoderGraph and len(modalities) > 1:
        raise InputError("an encoder takes one modality at a time. Export it once for each.")
    for one in modalities:
        warn_if_untrained(model, one)
    return kind(model, processor, modalities, raw)


def _describe(graph: Graph, inputs: list[Tensor]) -> dict[str, Any]:
    record: dict[str, Any] = {
        "size": graph.size,
        "crop": graph.processor.do_center_crop,
        "modalities": graph.modalities,
    }
    if graph.raw:
        record["channels"] = {name: one[0, 0].numel() for name, one in zip(graph.inputs, inputs, strict=True)}
    if not isinstance(graph, HeadGraph):
        return record | {
            "digest": weights_digest(*(graph.model.origin[key] for key in ("teacher", "teacher_revision")))
        }
    return record | {"task": graph.task, "classes": class_names(graph.model)}


def _cases(graph: Graph, scenes: list[Scene]) -> list[tuple[str, list[Tensor]]]:
    """Inputs of several shapes, each with the name of its modality. The square maps get a hole."""
    cases = []
    for scene, aspect in zip(scenes * len(CHECKED_ASPECTS), CHECKED_ASPECTS, strict=False):
        views = {name: crop_to_aspect(values, aspect) for name, values in scene.items()}
        views |= {name: _with_hole(values) for name, values in views.items() if aspect == 1 and name != PHOTO}
        groups = [views] if graph.modalities else [{name: values} for name, values in views.items()]
        cases += [(",".join(group), graph.inputs_for(group)) for group in groups]
    return cases


def _with_hole(values: Tensor) -> Tensor:
    """Runtimes differ most in what they make of NaN."""
    holed, side = values.clone(), values.shape[1] // 4
    holed[:, side : 2 * side, side : 2 * side] = torch.nan
    return holed


def _quantize(graph: Graph, scenes: list[Scene]) -> float:
    side = min(graph.side, HEAD_CALIBRATION_SIZE) if isinstance(graph, HeadGraph) else graph.side
    views = [(graph.processor.modality(name), values) for scene in scenes for name, values in scene.items()]
    pixels = graph.processor.standardize(
        torch.stack([kind.picture(kind.fit(view, (side, side))) for kind, view in views])
    )
    if not isinstance(graph, HeadGraph):
        return quantize(graph.model, pixels)
    tried = pixels.unflatten(0, (len(scenes), -1)).squeeze(1)[:: max(1, len(scenes) // 6)].split(1)

    def answers() -> Tensor:
        return torch.stack([graph.answer(one, one.shape[-2:])[0] for one in tried])

    exact = answers()
    return quantize(graph.model.base_model, pixels, lambda: graph.compare(answers(), exact) >= CALIBRATED_AGREEMENT)


def _check(
    graph: Graph, run: Runner, cases: list[tuple[str, list[Tensor]]], expected: list[list[Tensor]], least: float
) -> dict[str, dict[str, float]]:
    """How close each output is to the source's on average, by modality."""
    each: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for (modality, inputs), exact in zip(cases, expected, strict=True):
        for name, ours, theirs in zip(graph.outputs, run(*(one.numpy() for one in inputs)), exact, strict=True):
            each[modality][name].append(graph.compare(torch.from_numpy(ours), theirs))
    means = {modality: {name: fmean(values) for name, values in found.items()} for modality, found in each.items()}
    for modality, found in means.items():
        for name, mean in found.items():
            if not mean >= least:
                raise InputError(
                    f"the {graph.measure} of the export's {name} with the model's is {mean:.4f} on {modality}, under "
                    f"{least}, so it was not written. Calibrate on more typical --data, or leave out --int8."
                )
    return means
