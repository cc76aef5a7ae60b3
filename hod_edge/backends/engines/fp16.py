"""A graph with its backbone in float16. TensorRT builds exactly the types that a graph states."""

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from hod_edge.backends.engines.graph import Graph

# Norms, powers and exponentials are left out: those are what overflow, on some frames only.
_SAFE = {
    *("Conv", "Gemm", "MatMul", "QuantizeLinear", "DequantizeLinear"),
    *("Add", "Mul", "Clip", "HardSigmoid", "HardSwish", "Relu", "Sigmoid"),
    *("AveragePool", "GlobalAveragePool", "MaxPool", "ReduceMean"),
    *("Concat", "Pad", "Reshape", "Slice", "Split", "Transpose"),
}
_HALF_SCALES = {"opset": 19, "ir": 9}  # the first in which Q/DQ takes float16


def to_half(source: bytes) -> bytes:
    model = onnx.load_from_string(source)
    if any(node.op_type == "QuantizeLinear" for node in model.graph.node):
        model = onnx.version_converter.convert_version(model, _HALF_SCALES["opset"])
        model.ir_version = _HALF_SCALES["ir"]
    graph = Graph(model)
    chosen = {node.output[0] for node in graph.backbone() if _is_safe(node, graph)}
    nodes: list[NodeProto] = []
    present = {value.name for value in model.graph.input}

    def as_half(name: str) -> str:
        return f"{name}/half" if graph.is_float(name) else name

    def provide(name: str, other: str, kind: int) -> None:
        """Make the tensor `name` from its twin of the `other` type, unless it is there."""
        if name == other or name in present or name in graph.constants:
            return
        if other in graph.constants:
            graph.constants[name] = graph.constants[other].astype(np.float16)
        else:
            nodes.append(onnx.helper.make_node("Cast", [other], [name], to=kind))
        present.add(name)

    for node in graph.nodes:
        if node.output[0] in chosen:
            for name in node.input:
                provide(as_half(name), name, TensorProto.FLOAT16)
            node.input[:] = list(map(as_half, node.input))
            node.output[:] = list(map(as_half, node.output))
        else:
            for name in node.input:
                provide(name, as_half(name), TensorProto.FLOAT)
        nodes.append(node)
        present.update(node.output)
    for name in graph.outputs:
        provide(name, as_half(name), TensorProto.FLOAT)
    return graph.serialise(nodes, one_frame=True)


def _is_safe(node: NodeProto, graph: Graph) -> bool:
    squares = node.op_type == "Mul" and node.input[0] == node.input[1]
    constants = (
        graph.constants[n] for n in node.input if n in graph.constants and graph.is_float(n)
    )
    in_range = all((np.abs(values) <= np.finfo(np.float16).max).all() for values in constants)
    return node.op_type in _SAFE and in_range and not squares
