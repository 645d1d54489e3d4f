"""OpenVINO picks bfloat16 where the CPU has it. That suits the blocks, but would cut a sensor's values to 8 bits.

No setting in a model's file forbids it. A node can be marked to stay in float32, but loses the mark if it is rewritten
at loading, as most are. Nodes also stay in float32 if they lead to an output by way of no product. So the rendering's
products are marked, and its other nodes get such a way.
"""

from importlib import import_module
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..model.sizes import PATCH_SIZE

PRODUCTS = ("MatMul", "Einsum", "Interpolate")
MARK = {"name": "DisablePrecisionConversion", "version": "0", "value": "dynamic:f16"}  # it covers bfloat16 too


def keep_rendering_exact(model: Any) -> set[str]:
    """Changes no output. Gives the names of the nodes to mark."""
    ops, nodes = import_module("openvino.opset15"), model.get_ordered_ops()
    pixels = [
        node.input_value(0)
        for node in nodes
        if node.get_type_name() == "Convolution" and list(node.get_input_shape(1))[1:] == [3, PATCH_SIZE, PATCH_SIZE]
    ]
    rendering, pending = set(), [value.get_node() for value in pixels]
    while pending:
        if (node := pending.pop()) not in rendering:
            rendering.add(node)
            pending += [value.get_node() for value in node.input_values()]
    products = [node for node in nodes if node in rendering and node.get_type_name() in PRODUCTS]
    for node in products:
        if node.get_type_name() == "MatMul":
            _transpose_weights(node, ops)
    # A second reader of a product also keeps it from being fused, and so rewritten.
    values = [*pixels, *(value for node in products for value in (*node.input_values(), node.output(0)))]
    values = [
        one
        for one in values
        if one.element_type.is_real() and one.get_node().get_type_name() not in ("Constant", "Parameter")
    ]
    if values:
        firsts = ops.concat([ops.gather(ops.reshape(value, [-1], False), [0], 0) for value in values], 0)
        never = ops.reduce_logical_or(ops.greater(firsts, np.array([np.inf], np.float32)), 0)
        result = model.get_results()[-1]
        output = result.input_value(0)
        same = ops.select(never, ops.constant(0, output.element_type), output).output(0)
        same.set_names(output.get_names())
        output.set_names(set())
        result.input(0).replace_source_output(same)
    return {node.friendly_name for node in products}


def _transpose_weights(product: Any, ops: Any) -> None:
    """Into the form that loading would give it."""
    weights = product.input_value(1).get_node()
    if len(product.get_input_partial_shape(1)) == 2 and weights.get_type_name() in ("Constant", "Transpose"):
        is_stored = weights.get_type_name() == "Constant"
        source = ops.constant(weights.data.T.copy()).output(0) if is_stored else weights.input_value(0)
        product.input(1).replace_source_output(source)
        product.set_attribute("transpose_b", True)


def mark_as_float32(xml_file: Path, names: set[str]) -> None:
    """In the file, since Python's call for it is deprecated."""
    document = ElementTree.parse(xml_file)
    for layer in document.iterfind("layers/layer"):
        if layer.get("name") in names:
            notes = layer.find("rt_info")
            ElementTree.SubElement(
                ElementTree.SubElement(layer, "rt_info") if notes is None else notes, "attribute", MARK
            )
    document.write(xml_file)
