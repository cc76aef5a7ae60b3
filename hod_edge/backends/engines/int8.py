"""A graph with chosen convolutions in INT8, written in the explicit form that TensorRT reads.

That form is symmetric, with one scale for a layer's input and one for each of its filters, and
leaves biases in floating point.
"""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import NodeProto

from hod_edge.backends.engines.graph import Graph

_LEVELS = 127
_FEWEST_CHANNELS = 16  # in a filter. With fewer, as in depthwise layers, tensor cores go unused.


class Quantiser:
    """Measures the inputs of the graph's convolutions on `images`, uint8 (n, height, width, 3).

    `work` gives the multiplications of each convolution in the backbone, by its output's name.
    `layers` are those of them that INT8 can speed up.
    """

    def __init__(self, source: bytes, images: np.ndarray) -> None:
        self._graph = graph = Graph.parse(source)
        nodes = [
            node
            for node in graph.backbone()
            if node.op_type == "Conv" and node.input[1] in graph.constants
        ]
        self.work: dict[str, int] = {}
        self._convolutions: dict[str, NodeProto] = {}
        for node in nodes:
            name, weights = node.output[0], graph.constants[node.input[1]]
            positions = int(np.prod(graph.shape(name)[2:]))
            self.work[name] = weights.size * positions
            dense = weights.shape[1] == graph.shape(node.input[0])[1]
            if dense and positions > 1 and weights.shape[1] >= _FEWEST_CHANNELS:
                self._convolutions[name] = node
        self.layers = list(self._convolutions)
        self._moments = self._measure(images) if self.layers else {}

    def quantised(self, layers: Collection[str]) -> bytes:
        nodes = []
        for node in self._graph.nodes:
            nodes += self._rewrite(node) if node.output[0] in layers else [node]
        return self._graph.serialise(nodes, one_frame=False)

    def _measure(self, images: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The greatest magnitude and the mean of each channel of each layer's input."""
        import onnxruntime

        names = sorted({node.input[0] for node in self._convolutions.values()})
        session = onnxruntime.InferenceSession(
            self._graph.serialise(also=names, one_frame=True), providers=["CPUExecutionProvider"]
        )
        moments = dict.fromkeys(names, (np.zeros(1), np.zeros(1)))
        for image in images:
            for name, values in zip(
                names, session.run(names, {"images": image[None]}), strict=True
            ):
                (peak, mean), channels = moments[name], values.reshape(values.shape[1], -1)
                peak = np.maximum(peak, np.abs(channels).max(1))
                moments[name] = peak, mean + channels.mean(1) / len(images)
        return moments

    def _rewrite(self, node: NodeProto) -> list[NodeProto]:
        constants, name = self._graph.constants, node.output[0]
        peaks, means = self._moments[node.input[0]]
        weights = constants[node.input[1]]
        # A few loud channels would leave the rest a level or two. Turning each channel down and
        # its weights up shares that loss between them (SmoothQuant, Xiao et al. 2023).
        gains = _as_half(np.sqrt(_floored(np.abs(weights).max((0, 2, 3))) / _floored(peaks)))
        weights = weights / gains[:, None, None]
        steps = _as_half(np.abs(weights).max((1, 2, 3)) / _LEVELS)
        rounded = np.round(weights / steps[:, None, None, None]) * steps[:, None, None, None]
        # What rounding the weights takes from the mean output goes back in through the bias.
        bias = constants[node.input[2]] if node.input[2:] else 0
        bias = bias + (weights - rounded).sum((2, 3)) @ (gains * means)

        constants[f"{name}/gains"] = gains[None, :, None, None]
        constants[f"{name}/weights"], constants[f"{name}/bias"] = rounded, bias.astype(np.float32)
        layer = NodeProto()
        layer.CopyFrom(node)
        layer.input[:] = [f"{name}/input", f"{name}/filters", f"{name}/bias"]
        input_step = _as_half((gains * peaks).max() / _LEVELS)
        return [
            onnx.helper.make_node("Mul", [node.input[0], f"{name}/gains"], [f"{name}/levelled"]),
            *self._through_int8(f"{name}/levelled", layer.input[0], input_step),
            *self._through_int8(f"{name}/weights", layer.input[1], steps),
            layer,
        ]

    def _through_int8(self, source: str, target: str, step: np.ndarray) -> list[NodeProto]:
        whole, scale = f"{target}/int8", [f"{target}/step", f"{target}/zero"]
        self._graph.constants.update(zip(scale, (step, np.zeros_like(step, np.int8)), strict=True))
        axis = 0 if step.ndim else None
        return [
            onnx.helper.make_node("QuantizeLinear", [source, *scale], [whole], axis=axis),
            onnx.helper.make_node("DequantizeLinear", [whole, *scale], [target], axis=axis),
        ]


def _floored(peaks: np.ndarray) -> np.ndarray:
    """A channel that these images left silent may speak later, so it is not turned up far."""
    return np.maximum(peaks, peaks.max() / 100 + 1e-6)


def _as_half(factors: np.ndarray) -> np.ndarray:
    """Normal float16 numbers, which mean the same in an engine's float16 backbone."""
    return np.asarray(np.maximum(factors, np.finfo(np.float16).tiny).astype(np.float16), np.float32)
