"""hod-edge build-engine"""

from pathlib import Path

import click

from hod_edge.cli.output import print_headed
from hod_edge.errors import HodError

precision_option = click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "int8"]),
    help="Use this on this machine from now on. [default: int8 if the model has it, else fp16]",
)


@click.command("build-engine")
@click.argument("model", type=Path)
@precision_option
@click.option(
    "--data",
    multiple=True,
    help="Images to compare verdicts with FP32's on. Making INT8 needs the model's own.",
)
def build_engine(model: Path, precision: str | None, data: tuple[str, ...]) -> None:
    """Build MODEL's TensorRT engine now, rather than on first use."""
    from hod_edge.deploy.engine import prepare_engine, why_no_engine

    if not data and model.is_file() and (obstacle := why_no_engine()):
        raise HodError(f"No engine can be built here. {obstacle} The model still runs on the CPU.")
    print_headed(prepare_engine(model, precision, data, progress=True))
