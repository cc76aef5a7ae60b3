"""Writing an ONNX graph as arithmetic. Tensors are float32 unless stated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import compose, helper, numpy_helper

OPSET, IR_VERSION = 17, 8  # those of a model's encoder

Operand = Any  # a Tensor, or a constant: a float, an array, or a list of integers


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in the graph that `builder` is writing. Each method adds nodes."""

    builder: "Builder"
    name: str

    def op(self, operator: str, *others: Operand, **attributes: Any) -> "Tensor":
        return self.builder.op(operator, self, *others, **attributes)

    def __add__(self, other: Operand) -> "Tensor":
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.op("Sub", other)

    def __mul__(self, other: Operand) -> "Tensor":
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> "Tensor":
        return self.op("Div", other)

    def __matmul__(self, other: Operand) -> "Tensor":
        return self.op("MatMul", other)

    def __and__(self, other: "Tensor") -> "Tensor":
        return self.op("And", other)

    def cast(self, dtype: DTypeLike) -> "Tensor":
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *shape: int) -> "Tensor":
        """A length of 0 stays as it is, and -1 takes the rest."""
        return self.op("Reshape", list(shape))

    def sum(self, *, keepdims: bool = False) -> "Tensor":
        """Over the last axis."""
        return self.op("ReduceSum", [-1], keepdims=int(keepdims))

    def squared_norm(self, *, keepdims: bool = False) -> "Tensor":
        """Over the last axis."""
        return (self * self).sum(keepdims=keepdims)

    def top(self, count: int, *, largest: bool) -> tuple["Tensor", "Tensor"]:
        """The `count` extreme values on the last axis, in order, and their int64 places."""
        values, places = self.builder.node("TopK", [self, [count]], 2, largest=int(largest))
        return values, places

    def where(self, condition: "Tensor", otherwise: Operand) -> "Tensor":
        return condition.op("Where", self, otherwise)


class Builder:
    """A graph whose inputs and outputs have a first axis of any length."""

    def __init__(self) -> None:
        opsets = [helper.make_opsetid("", OPSET)]
        self.model = onnx.ModelProto(ir_version=IR_VERSION, opset_import=opsets)
        self._graph = self.model.graph
        self._graph.name = "detector"

    def input(self, name: str, dtype: DTypeLike, *shape: int) -> Tensor:
        self._graph.input.append(_declared(name, dtype, shape))
        return Tensor(self, name)

    def output(self, name: str, value: Tensor, dtype: DTypeLike, *shape: int) -> None:
        self._graph.node.append(helper.make_node("Identity", [value.name], [name]))
        self._graph.output.append(_declared(name, dtype, shape))

    def constant(self, value: Operand) -> Tensor:
        if isinstance(value, Tensor):
            return value
        array = np.asarray(value, np.int64 if isinstance(value, list) else None)
        if array.dtype.kind == "f":  # TensorRT has no float64
            array = array.astype(np.float32, copy=False)
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return Tensor(self, name)

    def op(self, operator: str, *inputs: Operand, **attributes: Any) -> Tensor:
        return self.node(operator, inputs, 1, **attributes)[0]

    def node(
        self, operator: str, inputs: Sequence[Operand], results: int, **attributes: Any
    ) -> list[Tensor]:
        name = f"{operator}_{len(self._graph.node)}"
        given = [self.constant(value).name for value in inputs]
        made = [f"{name}_{place}" for place in range(results)]
        self._graph.node.append(helper.make_node(operator, given, made, name, **attributes))
        return [Tensor(self, result) for result in made]

    def call(self, model: bytes, prefix: str, argument: Tensor) -> dict[str, Tensor]:
        """Take in all of a `model` that has one input. Gives its outputs by name."""
        graph = compose.add_prefix_graph(onnx.load_from_string(model).graph, prefix)
        feed = helper.make_node("Identity", [argument.name], [graph.input[0].name])
        self._graph.node.extend([feed, *graph.node])
        self._graph.initializer.extend(graph.initializer)
        return {value.name.removeprefix(prefix): Tensor(self, value.name) for value in graph.output}


def joined(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return tensors[0].op("Concat", *tensors[1:], axis=axis)


def _declared(name: str, dtype: DTypeLike, shape: Sequence[int]) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, ["n", *shape])
