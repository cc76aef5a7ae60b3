"""Rewrites of an exported graph that give the same outputs, to rounding, in less time."""

import numpy as np
import onnx
from onnx import NodeProto

from hod_edge.backends.engines.graph import Graph

_SCALING = ["Cast", "Transpose", "Div", "Sub", "Div", "Conv"]


def streamlined(model: onnx.ModelProto) -> bytes:
    graph = Graph(model)
    nodes = [_pooling_as_convolution(node, graph) for node in _with_scaling_folded(graph)]
    return graph.serialise(nodes, one_frame=False)


def _with_scaling_folded(graph: Graph) -> list[NodeProto]:
    """conv((x / 255 - mean) / std, w) as conv(x - 255 mean, w / (255 std)): one pass, not three.

    The subtraction stays, because the convolution pads with zeros after it.
    """
    chain, name, constants = [], "images", graph.constants
    for kind in _SCALING:
        users = [node for node in graph.nodes if name in node.input]
        if [node.op_type for node in users] != [kind] or set(users[0].input[1:]) - set(constants):
            return graph.nodes
        chain.append(users[0])
        name = users[0].output[0]
    *_, to_unit, centre, to_spread, layer = chain
    white, mean, std, weights = (constants[node.input[1]] for node in chain[2:])
    if weights.shape[1] != std.size:  # a grouped convolution
        return graph.nodes
    constants["pixels/mean"], constants["pixels/filters"] = white * mean, weights / (white * std)
    centre.input[:] = to_unit.input[0], "pixels/mean"
    layer.input[0], layer.input[1] = centre.output[0], "pixels/filters"
    return [node for node in graph.nodes if node is not to_unit and node is not to_spread]


def _pooling_as_convolution(node: NodeProto, graph: Graph) -> NodeProto:
    """Of windows that tile the map. onnxruntime's pooling is slow where it may have to round up."""
    if node.op_type != "AveragePool":
        return node
    settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    window, shape = settings["kernel_shape"], graph.shape(node.input[0])
    known = len(shape) == 4 and all(shape[1:])
    tiles = settings.get("strides") == window and not any(settings.get("pads", ()))
    if not (known and tiles) or np.remainder(shape[2:], window).any():
        return node
    name = f"{node.output[0]}/filters"
    graph.constants[name] = np.full((shape[1], 1, *window), 1 / np.prod(window), np.float32)
    return onnx.helper.make_node(
        "Conv",
        [node.input[0], name],
        node.output,
        node.name,
        group=shape[1],
        dilations=[1, 1],
        kernel_shape=window,
        pads=[0, 0, 0, 0],
        strides=window,
    )
