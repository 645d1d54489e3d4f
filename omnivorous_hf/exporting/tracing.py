"""From a module to an ONNX file."""

import inspect
import logging
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.export import Dim

from ..model.filters import fill_from, halve
from .portable_ops import PortableOps

DOMAIN = "omnivorous"
# Filling holes repeats these at each level. Traced once, they save most of the time that an export takes.
SHARED = {function.__name__: function for function in (halve, fill_from)}
UNSTATED = (1, 1, 1, 1)  # stands for the shapes of the coarser levels, which nothing that is traced needs


class _WithCalls(PortableOps):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in SHARED.values():
            return super().__torch_function__(function, types, args, kwargs)
        shape = UNSTATED if function is halve else args[0].shape
        return torch.onnx.ops.symbolic(
            f"{DOMAIN}::{function.__name__}", args, dtype=torch.float32, shape=shape, version=1
        )


class _Within(nn.Module):
    def __init__(self, mode: type[PortableOps], function: Callable[..., Any]) -> None:
        super().__init__()
        self.mode, self.function = mode, function

    def forward(self, arguments: tuple) -> Any:
        with self.mode():
            return self.function(*arguments)


def trace(
    function: Callable[..., Any], examples: tuple, axes: tuple, mode: type[PortableOps] = _WithCalls, **names: Any
) -> Any:
    """An `ONNXProgram`. `axes` are those of the examples that may have any length."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        # ONNX's own call would treat each slice of unknown size as a new unknown, on which tracing then fails.
        traced = torch.export.export(
            _Within(mode, function).eval(),
            (examples,),
            dynamic_shapes=(axes,),
            prefer_deferred_runtime_asserts_over_guards=True,
        )
        return torch.onnx.export(traced, opset_version=23, optimize=False, verbose=False, **names)


def save(program: Any, file: Path) -> None:
    ir, model = import_module("onnx_ir"), program.model
    for name in {node.op_type for node in model.graph if node.domain == DOMAIN}:
        model.functions[DOMAIN, name, ""] = ir.Function(DOMAIN, name, graph=_shared_graph(name).clone(), attributes=[])
    for value in (value for node in model.graph for value in node.outputs if value.shape == ir.Shape(UNSTATED)):
        value.shape = None
    import_module("onnx_ir.passes.common").InlinePass()(model)
    model.opset_imports.pop(DOMAIN, None)
    program.optimize()
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(file)


@cache
def _shared_graph(name: str) -> Any:
    examples = (torch.empty(2, 3, 41, 45), torch.empty(2, 3, 21, 23))[: 1 if name == halve.__name__ else 2]
    axes = tuple(dict.fromkeys(range(4), Dim.DYNAMIC) for _ in examples)
    graph = trace(inspect.unwrap(SHARED[name]), examples, axes, PortableOps).model.graph
    for node in graph:
        for value in node.outputs:
            value.shape = None  # it differs from call to call
    return graph
