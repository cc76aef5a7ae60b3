"""hod-edge export"""

from pathlib import Path

import click

from hod_edge.cli.output import print_headed
from hod_edge.errors import HodError


@click.command()
@click.argument("model", type=Path)
@click.option("--output", "-o", type=Path, default="detector.onnx", help="The file to write.")
@click.option(
    "--frame",
    type=(int, int),
    metavar="WIDTH HEIGHT",
    help="Take whole frames of this size, and crop and resize them inside the graph.",
)
def export(model: Path, output: Path, frame: tuple[int, int] | None) -> None:
    """Write all of MODEL, banks and threshold included, as one ONNX graph."""
    try:
        from hod_edge.deploy.export.file import export_model
    except ModuleNotFoundError as error:
        raise HodError(f'Exporting needs {error.name}: pip install -e ".[export]".') from error

    shape = frame[::-1] if frame else None
    done = export_model(model, output, shape)
    height, width = shape or done.model.preprocessing.shape
    patches = done.model.fp32.scorer.patches
    heat = ", heat (n, {}, {})".format(*patches.ignored.shape) if patches else ""
    content = "whole frames" if frame else f"resized by you to {width} x {height}"
    print_headed(
        {
            "Graph": f"{output}, {done.nbytes / 1e6:.1f} MB",
            "Input": f"images, uint8 RGB (n, {height}, {width}, 3): {content}",
            "Outputs": f"score, is_ood, label{heat}",
            "Threshold": f"{done.model.fp32.threshold:.4g}",
            "Check": f"matches the detector within {max(done.error, 1e-4):.2%} of the threshold",
        }
    )
