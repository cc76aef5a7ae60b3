"""Other ways to run a model's encoder on the CPU: onnxruntime's settings, providers and INT8.

DATA is pictures of what the camera sees. Half set INT8's ranges, and the rest show how far each
way moves an embedding.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import onnxruntime
from harness import hardware, output_option, print_table, time_calls, write_results
from onnxruntime import quantization

from hod_edge import geometry
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.backends.engines.graph import Graph
from hod_edge.cli.output import plain_messages
from hod_edge.data.stack import ImageStack
from hod_edge.model.file import load_model, model_path
from hod_edge.scoring.outputs import Encode, Outputs

_IMAGES, _BATCH = 128, 8
_OPENVINO = "OpenVINOExecutionProvider"  # from onnxruntime-openvino, in the place of onnxruntime


def session(graph: bytes, threads: int, provider: str = "", **settings: object) -> Encode:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    for name, value in settings.items():
        setattr(options, name, value)
    chosen = (provider, {"num_of_threads": threads}) if provider else "CPUExecutionProvider"
    opened = onnxruntime.InferenceSession(graph, options, [chosen])
    names = [output.name for output in opened.get_outputs()]
    return lambda x: Outputs.named(
        **dict(zip(names, opened.run(names, {"images": x}), strict=True))
    )


class _Feed(quantization.CalibrationDataReader):
    def __init__(self, images: np.ndarray) -> None:
        self._feeds = ({"images": image[None]} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantised(graph: bytes, images: np.ndarray) -> bytes:
    """The whole backbone in INT8, as onnxruntime's own tool makes it."""
    parsed = Graph.parse(graph)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(parsed.serialise(one_frame=False))
        quantization.quantize_static(
            source,
            target,
            _Feed(images),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=[node.name for node in parsed.backbone()],
        )
        return target.read_bytes()


def ways(graph: bytes, threads: int, images: np.ndarray) -> dict[str, Encode]:
    extended = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    encoders: dict[str, Encode] = {
        "as shipped": CpuEncoder(graph, threads),
        "without layout optimisation": session(graph, threads, graph_optimization_level=extended),
        "without memory planning": session(graph, threads, enable_mem_pattern=False),
        "INT8": CpuEncoder(quantised(graph, images), threads),
    }
    if _OPENVINO in onnxruntime.get_available_providers():
        encoders["OpenVINO"] = session(graph, threads, _OPENVINO)
    return encoders


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("data")
@click.option("--model", "path", type=Path, help="[default: the one that Detector() opens]")
@click.option("--threads", default=1, type=click.IntRange(1))
@output_option("encoder.json")
@plain_messages()
def main(data: str, path: Path | None, threads: int, output: Path) -> None:
    model = load_model(model_path(path))
    variant = model.fp32
    with ImageStack(data, model.preprocessing) as stack:
        images = stack[np.random.default_rng(0).permutation(len(stack))[:_IMAGES]]
    encoders, fresh = ways(variant.graph, threads, images[::2]), images[1::2]

    def embed(encode: Encode) -> np.ndarray:
        return variant.scorer.embed(Outputs.joined(encode(image[None]) for image in fresh))

    def call(encode: Encode, frames: int) -> Callable[[int], object]:
        return lambda _: encode(images[:frames])

    exact, threshold = embed(encoders["as shipped"]), variant.threshold
    single, batched = (
        time_calls({name: call(encode, frames) for name, encode in encoders.items()}, 160 // frames)
        for frames in (1, _BATCH)
    )
    rows = []
    for name, encode in encoders.items():
        moves = geometry.distance(embed(encode), exact, variant.scorer.curvature)
        rows.append(
            {
                "": name,
                "ms": single[name]["p50_ms"],
                f"ms a frame, {_BATCH} at once": batched[name]["p50_ms"] / _BATCH,
                "median move, % of threshold": round(100 * float(np.median(moves)) / threshold, 1),
            }
        )
    click.echo(f"{hardware()}\nonnxruntime {onnxruntime.__version__}, threads: {threads}")
    print_table(rows)
    write_results(output, onnxruntime=onnxruntime.__version__, threads=threads, ways=rows)


if __name__ == "__main__":
    main()
