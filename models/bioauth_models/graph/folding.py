"""Constant folding, which leaves a runtime only the operators that depend on the signal."""

from typing import Any

import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from bioauth_models.graph.builder import OPSET


def fold_constants(graph: onnx.GraphProto) -> None:
    """Replace each operator whose inputs are all constant by its result, and drop unused ones."""
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    remaining = []
    for node in graph.node:
        if all(name in constants for name in node.input):
            inputs = {name: constants[name] for name in node.input}
            results: Any = ReferenceEvaluator(node, opsets={"": OPSET}).run(None, inputs)
            constants.update(zip(node.output, results, strict=True))
        else:
            remaining.append(node)

    needed = {output.name for output in graph.output}
    nodes = []
    for node in reversed(remaining):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    used = [
        numpy_helper.from_array(value, name) for name, value in constants.items() if name in needed
    ]
    graph.CopyFrom(onnx.helper.make_graph(nodes[::-1], graph.name, graph.input, graph.output, used))
