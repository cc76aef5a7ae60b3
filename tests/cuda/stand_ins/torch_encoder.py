"""A model's graph run by torch, node by node: the stand-in for TensorRT on a real GPU."""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from hod_edge.backends.engines.graph import Graph

_TYPES = {onnx.TensorProto.FLOAT: torch.float32, onnx.TensorProto.FLOAT16: torch.float16}
# Inputs from this position on are sizes, axes or limits, which torch wants on the host.
_SETTINGS_FROM = {
    **dict.fromkeys(("Clip", "Expand", "Reshape", "Slice", "Squeeze", "Unsqueeze"), 1),
    **dict.fromkeys(("ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum"), 1),
}


def _convolve(x: Tensor, weights: Tensor, bias: Tensor | None = None, **a: Any) -> Tensor:
    return torch.conv2d(x, weights, bias, a["strides"], a["pads"][:2], a["dilations"], a["group"])


def _average(x: Tensor, ceil_mode: int = 0, **a: Any) -> Tensor:
    return functional.avg_pool2d(x, a["kernel_shape"], a["strides"], ceil_mode=bool(ceil_mode))


def _slice(x: Tensor, starts: list, ends: list, axes: list, steps: list | None = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for axis, *span in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        index[axis] = slice(*span)
    return x[tuple(index)]


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axes=None, keepdims=1, **_: reduce(x, dim=axes, keepdim=bool(keepdims))


def _per_filter(step: Tensor) -> Tensor:
    return step.view(-1, 1, 1, 1)


_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in ("Add", "Sub", "Mul", "Div", "Pow", "Exp")},
    **{name: getattr(torch, name.lower()) for name in ("Sqrt", "Tanh", "Relu", "Sigmoid", "Log")},
    "AveragePool": _average,
    "Cast": lambda x, to, **_: x.to(_TYPES[to]),
    "Clip": torch.clamp,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _convolve,
    "DequantizeLinear": lambda x, step, _, **a: x * _per_filter(step),
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Flatten": lambda x, axis: x.flatten(axis),
    "Gemm": lambda x, w, b=None, transB=0, **_: functional.linear(x, w if transB else w.T, b),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSigmoid": lambda x, **_: functional.hardsigmoid(x),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "MatMul": torch.matmul,
    "MaxPool": lambda x, **a: torch.max_pool2d(x, a["kernel_shape"], a["strides"], a["pads"][:2]),
    "QuantizeLinear": lambda x, step, _, **a: (x / _per_filter(step)).round().clamp(-128, 127),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Reshape": lambda x, shape, **_: x.reshape(shape),
    "Shape": lambda x: x.shape,
    "Slice": _slice,
    "Squeeze": lambda x, axes: x.squeeze(axes),
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: x.unsqueeze(*axes),
}


class OnnxModule(nn.Module):
    """Runs the graphs that convolutional backbones export to, in the types that they state."""

    def __init__(self, source: bytes, device: str) -> None:
        super().__init__()
        graph = Graph.parse(source)
        self._values: dict[str, Any] = {"": None}
        self._steps, self._outputs = [], graph.outputs
        for node in graph.nodes:
            settings_from = _SETTINGS_FROM.get(node.op_type, len(node.input))
            inputs = list(node.input)
            for place, name in enumerate(inputs):
                if (value := graph.constants.get(name)) is None:
                    continue
                if place >= settings_from:
                    inputs[place] = f"{name}/host"
                    self._values[inputs[place]] = value.tolist()
                else:
                    self._values[name] = torch.tensor(value, device=device)
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            self._steps.append((_OPERATORS[node.op_type], inputs, attributes, node.output[0]))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        values = {**self._values, "images": images}
        for operator, inputs, attributes, output in self._steps:
            values[output] = operator(*(values[name] for name in inputs), **attributes)
        return {name: values[name] for name in self._outputs}


class TorchRunner:
    """A `stand_in.Runner`."""

    def __init__(self, graph: bytes) -> None:
        self._module = OnnxModule(graph, "cuda")
        self._image_shape = tuple(Graph.parse(graph).shape("images"))
        torch.cuda.synchronize()

    @torch.no_grad()
    def __call__(self, stream: int, addresses: dict[str, int]) -> None:
        with (
            torch.cuda.stream(torch.cuda.ExternalStream(stream)),
            torch.cuda.use_mem_pool(_private_pool()),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            outputs = self._module(_tensor_at(addresses["images"], self._image_shape, "|u1"))
            for name, values in outputs.items():
                _tensor_at(addresses[name], tuple(values.shape), "<f4").copy_(values)


@cache
def _private_pool() -> Any:
    """A captured graph keeps using its tensors' memory, so torch must never give that back."""
    return torch.cuda.MemPool()


@cache  # making one asks the driver about the address, which is best not done during a capture
def _tensor_at(address: int, shape: tuple[int, ...], typestr: str) -> Tensor:
    interface = {"data": (address, False), "shape": shape, "typestr": typestr, "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
