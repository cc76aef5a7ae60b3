"""hod-edge fit"""

from pathlib import Path
from typing import Any

import click

from hod_edge.cli.info import print_model
from hod_edge.model.file import DEFAULT_PATH
from hod_edge.training.api import fit_file
from hod_edge.training.options import METHODS, FitOptions


@click.command()
@click.argument("data")
@click.option("--dim", default=FitOptions.dim, help="Dimensions of the embedding, 2 to 64.")
@click.option("--output", "-o", default=DEFAULT_PATH, type=Path, help="The model to write.")
@click.option(
    "--false-alarm-rate",
    default=FitOptions.false_alarm_rate,
    help="The share of familiar frames that may be flagged.",
)
@click.option(
    "--method",
    default=FitOptions.method,
    type=click.Choice(METHODS),
    help="hod is the paper's head, without a novelty coordinate.",
)
@click.option(
    "--backbone",
    default=FitOptions.backbone,
    help="A timm or torchvision name, or a weights file named after one.",
)
@click.option("--input-size", default=FitOptions.input_size, help="Pixels a side.")
@click.option(
    "--region",
    default=FitOptions.region,
    type=(float, float, float, float),
    metavar="LEFT TOP RIGHT BOTTOM",
    help="The part of the frame to look at, as shares of it.",
)
@click.option("--bank-size", default=FitOptions.bank_size, help="The bank's limit, in bytes.")
@click.option("--k", default=FitOptions.k, help="Score by the distance to the k-th neighbour.")
@click.option("--seed", default=FitOptions.seed)
def fit(data: str, output: Path, **options: Any) -> None:
    """Fit a detector on DATA: pictures of what the camera should see."""
    print_model(fit_file(data, output, FitOptions(**options), progress=True), output)
