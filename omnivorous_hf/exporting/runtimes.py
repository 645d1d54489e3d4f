"""ONNX Runtime and OpenVINO, with their reports to their makers turned off."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..model.errors import InputError, missing_library
from .openvino_precision import keep_rendering_exact, mark_as_float32

FILE_NAMES = {"onnx": "model.onnx", "openvino": "model.xml"}

Runner = Callable[..., list[np.ndarray]]


def require_libraries(format: str) -> None:
    if format not in FILE_NAMES:
        raise InputError(f"unknown format {format!r}. Choose from {', '.join(FILE_NAMES)}.")
    for library in ("onnxruntime" if format == "onnx" else "openvino", "onnx", "onnxscript"):
        if find_spec(library) is None:
            raise missing_library(f"an export to {format}", library, "'omnivorous-hf[export]'")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def convert_to_openvino(onnx_file: Path, xml_file: Path) -> None:
    openvino = _openvino()
    model = openvino.Core().read_model(onnx_file)
    products = keep_rendering_exact(model)
    openvino.save_model(model, xml_file, compress_to_fp16=False)
    mark_as_float32(xml_file, products)


def open_export(file: Path) -> Runner:
    """A function from the inputs to the outputs."""
    require_libraries("onnx" if file.suffix == ".onnx" else "openvino")
    if file.suffix == ".onnx":
        session = import_module("onnxruntime").InferenceSession(file, providers=["CPUExecutionProvider"])
        names = [place.name for place in session.get_inputs()]
        return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))
    compiled = _openvino().Core().compile_model(file, "CPU")
    return lambda *inputs: list(compiled(inputs).to_tuple())


def _openvino() -> Any:
    # Importing it sends an event, unless its optional telemetry package is absent.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_module("openvino")
