"""hod-edge build-engine"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hod_edge.cli.doctor import describe_match
from hod_edge.cli.output import print_headed
from hod_edge.errors import HodError

if TYPE_CHECKING:
    from hod_edge.deploy.engine import Prepared

precision_option = click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "int8"]),
    help="Store this choice in the model. [default: int8 if the model has it, else fp16]",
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
    from hod_edge.deploy.engine import engine_obstacle, prepare_engine

    if not data and model.is_file() and (obstacle := engine_obstacle()):
        raise HodError(f"No engine can be built here. {obstacle} The model still runs on the CPU.")
    print_prepared(prepare_engine(model, precision, data, progress=True))


def print_prepared(done: "Prepared") -> None:
    lines, how = {"Precision": done.precision.upper()}, "with the engine's graph on the CPU"
    if done.int8:
        lines["INT8"] = "{} of {} convolutions, {:.0%} of their arithmetic".format(*done.int8)
    if done.obstacle:
        lines["Engine"] = f"none built, so the model runs on the CPU here. {done.obstacle}"
        lines["On a GPU"] = "copy the model to the device and run `hod-edge build-engine MODEL`"
    else:
        lines["Engine"] = f"{done.engine}, {done.nbytes / 1e6:.1f} MB"
        lines["Built for"] = done.target
        lines["GPU check"] = "not run: there is no GPU here to load the engine"
    if done.tolerance_used is not None:
        lines["GPU check"] = describe_match(done.precision, done.tolerance_used)
        how = "through the engine"
    if done.comparison:
        lines["Verdicts"] = "{} of {} differ from FP32's, {}".format(*done.comparison, how)
    print_headed(lines)
