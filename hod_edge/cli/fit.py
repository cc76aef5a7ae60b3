"""hod-edge fit"""

from pathlib import Path
from typing import Any

import click

from hod_edge.cli.info import print_model
from hod_edge.cli.output import device_option
from hod_edge.model.file import DEFAULT_PATH
from hod_edge.model.model import FOCUSES
from hod_edge.training.api import fit_file
from hod_edge.training.options import EFFORTS, METHODS, FitOptions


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
    "--effort",
    default=FitOptions.effort,
    type=click.Choice(list(EFFORTS)),
    help="fast leaves the backbone untuned; best uses a larger, slower encoder.",
)
@click.option("--unknown", metavar="DATA", help="Examples of what should be flagged, if any.")
@click.option(
    "--region",
    type=(float, float, float, float),
    metavar="LEFT TOP RIGHT BOTTOM",
    help="The part of the frame to look at, as shares of it.",
)
@click.option("--ignore", metavar="MASK", help="An image of the frame, white where it is ignored.")
@click.option("--fixed-light", is_flag=True, help="Flag changes of brightness and colour too.")
@click.option(
    "--focus",
    type=click.Choice(FOCUSES),
    help="Look for things that are wrong within a frame (patches), or for unknown kinds of frame. "
    "[default: patches for one class]",
)
@click.option(
    "--retrain/--no-retrain",
    default=None,
    help="Train the whole backbone on the classes, or keep it close to its pretrained self. "
    "[default: retrain if it confuses them]",
)
@click.option("--backbone", help="A timm or torchvision name, or a weights file named after one.")
@click.option("--input-size", type=int, help="Pixels a side.  [default: from the data]")
@click.option("--bank-size", type=int, help=f"In bytes.  [default: {FitOptions.bank_size}]")
@click.option("--patch-dim", type=int, help="Dimensions of a patch's embedding, 2 to 64.")
@click.option("--patch-bank-size", type=int, help="In bytes.")
@click.option("--k", type=int, help="Score by the k-th neighbour's distance.  [default: 5]")
@click.option("--seed", default=FitOptions.seed)
@device_option
@click.option("--force", is_flag=True, help="Write a model that accepts blank or foreign frames.")
@click.option(
    "--steps", type=int, help="Of training the head, or with the paper preset the network."
)
@click.option("--method", type=click.Choice(METHODS), help="hod: no decoys, no novelty coordinate.")
@click.option("--preset", type=click.Choice(["paper"]), help="Train the paper's HOD from scratch.")
@click.option("--alpha", type=float, help="Paper preset: the weight of synthetic outliers.")
@click.option("--sigma", type=float, help="Paper preset: their spread.")
@click.option("--start", type=int, help="Paper preset: the step at which they start.")
@click.option("--checkpoint", type=Path, help="Paper preset: a file to save to and resume from.")
def fit(data: str, output: Path, **options: Any) -> None:
    """Fit a detector on DATA: pictures of what the camera should see."""
    print_model(fit_file(data, output, FitOptions.of(**options), progress=True), output)
