"""From a torch network to the ONNX graph that a model stores."""

import io
import warnings

import onnx
import torch
from torch import Tensor, nn

from hod_edge.deploy.export.builder import IR_VERSION, OPSET
from hod_edge.errors import HodError
from hod_edge.frames.resize import Shape
from hod_edge.training.rewrites import streamlined


class _FromBytes(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        # TensorRT cannot transpose uint8, so the cast comes first.
        return self.network(images.float().permute(0, 3, 1, 2) / 255)


def export_graph(network: nn.Module, shape: Shape) -> bytes:
    """`network` takes images in [0, 1] and gives its outputs by name."""
    wrapped = _FromBytes(network).eval()
    example = torch.zeros(2, *shape, 3, dtype=torch.uint8)
    buffer = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that sizes are traced as constants, which they are
        outputs = wrapped(example)
        try:
            # The tracing exporter writes opset 17 itself, in a fraction of the newer one's time.
            torch.onnx.export(
                wrapped,
                (example,),
                buffer,  # type: ignore[arg-type]
                input_names=["images"],
                output_names=list(outputs),
                dynamic_axes={name: {0: "n"} for name in ["images", *outputs]},
                opset_version=OPSET,
                dynamo=False,
            )
        except RuntimeError as error:
            reason = str(error).splitlines()[0]
            raise HodError(f"This backbone does not export: {reason} Choose another.") from error
    graph = onnx.load_from_string(buffer.getvalue())
    for value in graph.graph.output:  # the exporter cannot infer every length, as in a transformer
        lengths = value.type.tensor_type.shape.dim[1:]
        for length, known in zip(lengths, outputs[value.name].shape[1:], strict=True):
            length.dim_value = known
    graph.ir_version = IR_VERSION
    return streamlined(graph)
