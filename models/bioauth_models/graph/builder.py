"""Writing an ONNX graph as arithmetic on named values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

# Old enough for the mobile and web runtimes that apps already ship.
OPSET = 17
IR_VERSION = 8

FLOAT = onnx.TensorProto.FLOAT
INT32 = onnx.TensorProto.INT32
INT64 = onnx.TensorProto.INT64
BOOL = onnx.TensorProto.BOOL

Shape = Sequence[int | str]


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Python floats become float32 constants, and integers int64."""

    graph: "Graph"
    name: str

    def op(self, operator: str, *others: "Operand", **attributes: Any) -> "Value":
        return self.graph.op(operator, self, *others, **attributes)

    def __add__(self, other: "Operand") -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.op("Div", other)

    def __gt__(self, other: "Operand") -> "Value":
        return self.op("Greater", other)

    def __ge__(self, other: "Operand") -> "Value":
        return self.op("GreaterOrEqual", other)

    def __le__(self, other: "Operand") -> "Value":
        return self.op("LessOrEqual", other)

    def __and__(self, other: "Value") -> "Value":
        return self.op("And", other)

    def cast(self, to: int) -> "Value":
        return self.op("Cast", to=to)

    def reshape(self, *shape: int) -> "Value":
        return self.op("Reshape", list(shape))

    def unsqueeze(self, axis: int) -> "Value":
        return self.op("Unsqueeze", [axis])

    def slice(self, start: int, stop: int = 2**62, *, axis: int = -1) -> "Value":
        return self.op("Slice", [start], [stop], [axis])

    def sum(self, axis: int, *, keep: bool = False) -> "Value":
        return self.op("ReduceSum", [axis], keepdims=int(keep))

    def mean(self, axis: int, *, keep: bool = False) -> "Value":
        return self.op("ReduceMean", axes=[axis], keepdims=int(keep))

    def largest(self, count: int) -> "Value":
        """The `count` largest elements of a vector, in falling order."""
        return self.graph.op("TopK", self, [count], results=2)

    def size(self) -> "Value":
        """The number of elements, as a float."""
        return self.op("Size").cast(FLOAT)

    def centred(self) -> "Value":
        return self - self.mean(-1, keep=True)

    def standardised(self) -> "Value":
        """With zero mean and unit variance along the last axis."""
        centred = self.centred()
        return centred / ((centred * centred).mean(-1, keep=True) + 1e-12).op("Sqrt")

    def unit(self) -> "Value":
        return self / ((self * self).sum(-1, keep=True) + 1e-20).op("Sqrt")


Operand = Value | ArrayLike


class Graph:
    def __init__(self, prefix: str = "") -> None:
        """`prefix` keeps the names apart from those of a graph that this one will extend."""
        self._prefix = prefix
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def input(self, name: str, shape: Shape) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, FLOAT, shape))
        return Value(self, name)

    def constant(self, value: ArrayLike) -> Value:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"{self._prefix}c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return Value(self, name)

    def op(self, operator: str, *operands: Operand, results: int = 1, **attributes: Any) -> Value:
        """Add an operator, and return the first of its `results`."""
        names = [(x if isinstance(x, Value) else self.constant(x)).name for x in operands]
        result = f"{self._prefix}v{len(self._nodes)}"
        unused = [f"{result}_{index}" for index in range(1, results)]
        self._nodes.append(helper.make_node(operator, names, [result, *unused], **attributes))
        return Value(self, result)

    def append_to(self, graph: onnx.GraphProto, **outputs: Value) -> None:
        """Add these operators to a finished graph, which already declares the `outputs`."""
        graph.initializer.extend(self._constants)
        graph.node.extend(self._nodes)
        for name, value in outputs.items():
            graph.node.append(helper.make_node("Identity", [value.name], [name]))

    def model(self, outputs: Mapping[str, tuple[Value, int, Shape]]) -> onnx.ModelProto:
        """Finish the graph. `outputs` maps each name to its value, element type and shape."""
        renames = [
            helper.make_node("Identity", [value.name], [name])
            for name, (value, _, _) in outputs.items()
        ]
        declared = [
            helper.make_tensor_value_info(name, kind, shape)
            for name, (_, kind, shape) in outputs.items()
        ]
        graph = helper.make_graph(
            self._nodes + renames, "bioauth", self._inputs, declared, self._constants
        )
        model = helper.make_model(
            graph,
            producer_name="bioauth",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
        onnx.checker.check_model(model)
        return model
