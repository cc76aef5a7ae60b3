"""A model's ONNX graph opened for editing, and the part of it that may lose precision."""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

_WEIGHTED = {"Conv", "Gemm", "MatMul"}
_ACTIVATIONS = {"Clip", "HardSwish", "Relu"}


class Graph:
    """`nodes` in running order, their `constants` by name, and the shapes for a single frame."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, graph = model, model.graph
        for value in (*graph.input, *graph.output):
            value.type.tensor_type.shape.dim[0].dim_value = 1
        del graph.value_info[:]
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        values = (*inferred.input, *inferred.value_info, *inferred.output)
        self._types = {value.name: value.type.tensor_type for value in values}
        self.constants = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
        self.outputs = [value.name for value in graph.output]
        self.nodes: list[NodeProto] = []
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]
            else:
                self.nodes.append(node)

    @classmethod
    def parse(cls, graph: bytes) -> "Graph":
        return cls(onnx.load_from_string(graph))

    def serialise(
        self, nodes: list[NodeProto] | None = None, also: Iterable[str] = (), *, one_frame: bool
    ) -> bytes:
        """The graph, perhaps with other `nodes`, and putting out the float32 tensors `also`.

        A model's graphs take any number of frames, and an engine's take one.
        """
        nodes, model = nodes or self.nodes, self._model
        used = dict.fromkeys(name for node in nodes for name in node.input)
        tensors = [
            numpy_helper.from_array(self.constants[n], n) for n in used if n in self.constants
        ]
        extra = [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in also]
        outputs = [*model.graph.output, *extra]
        graph = onnx.helper.make_graph(nodes, "encoder", model.graph.input, outputs, tensors)
        if not one_frame:
            for value in (*graph.input, *graph.output[: len(model.graph.output)]):
                value.type.tensor_type.shape.dim[0].dim_param = "n"
        return onnx.helper.make_model(
            graph, ir_version=model.ir_version, opset_imports=model.opset_import
        ).SerializeToString()

    def is_float(self, name: str) -> bool:
        if name in self.constants:
            return self.constants[name].dtype == np.float32
        return name in self._types and self._types[name].elem_type == onnx.TensorProto.FLOAT

    def shape(self, name: str) -> list[int]:
        """With 0 for a length that could not be inferred."""
        return [d.dim_value for d in self._types[name].shape.dim] if name in self._types else []

    def backbone(self) -> list[NodeProto]:
        """The nodes from the first layer with weights up to the spatial pooling.

        They are those that lead to a layer which still tells positions apart, and which `head`
        depends on. Squeeze-and-excite pooling feeds such a layer, so it is in. The last pooling and
        all after it are out, and so is the patch head, although its layers have positions.
        """
        varying = self._downstream({value.name for value in self._model.graph.input})
        layers = [
            node
            for node in self.nodes
            if node.op_type in _WEIGHTED and node.input[1] not in varying
        ]
        # Scaling the pixels costs little, and rounding them costs much.
        scaling = varying - self._downstream({node.output[0] for node in layers})
        spatial = {node.output[0] for node in layers if self._has_positions(node.output[0])}
        spatial &= self._upstream({"head"})
        # A layer and its activation become one kernel only if they have one type.
        activations = (n for n in self.nodes if n.op_type in _ACTIVATIONS and n.input[0] in spatial)
        wanted = self._upstream(spatial | {node.output[0] for node in activations})
        return [n for n in self.nodes if n.output[0] in wanted and n.output[0] not in scaling]

    def _has_positions(self, name: str) -> bool:
        return sum(length != 1 for length in self.shape(name)[1:]) > 1

    def _upstream(self, names: set[str]) -> set[str]:
        for node in reversed(self.nodes):
            if names.intersection(node.output):
                names.update(filter(None, node.input))
        return names

    def _downstream(self, names: set[str]) -> set[str]:
        for node in self.nodes:
            if node.op_type != "Shape" and names.intersection(node.input):
                names.update(node.output)
        return names
