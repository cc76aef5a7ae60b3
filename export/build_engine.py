"""Fit or open a model, and build its TensorRT engine for this machine."""

from pathlib import Path

import click

from hod_edge import HodError, sample
from hod_edge.cli.build_engine import precision_option, print_prepared
from hod_edge.cli.info import print_model
from hod_edge.cli.output import plain_messages
from hod_edge.deploy.engine import engine_obstacle, prepare_engine
from hod_edge.model.file import DEFAULT_PATH, load_model, model_path
from hod_edge.model.model import Model
from hod_edge.training.api import fit_file
from hod_edge.training.options import FitOptions


@click.command(help=__doc__)
@click.option("--dim", type=int, help="Dimensions of the embedding, 2 to 64. [default: 16]")
@click.option("--data", help=f"Fit on these images, write {DEFAULT_PATH} and compare verdicts.")
@click.option("--model", "path", type=Path, help="Use this model. [default: Detector()'s]")
@precision_option
def main(dim: int | None, data: str | None, path: Path | None, precision: str | None) -> None:
    with plain_messages():
        model, path = obtain_model(dim, data, path)
        print_model(model, path)
        images: list[str | Path] = [data] if data else []
        if precision == "int8" and model.settings.demo and not images:
            images = [sample.TRAIN]
        # Unless a precision was asked for, a machine without engines has nothing to compare.
        images = images if precision or not engine_obstacle() else []
        print_prepared(prepare_engine(path, precision, images, progress=True))


def obtain_model(dim: int | None, data: str | None, path: Path | None) -> tuple[Model, Path]:
    options = FitOptions.of(dim=dim)
    default = Path(DEFAULT_PATH)
    if data is not None:
        if path is not None:
            raise HodError("Give --data to fit a new model or --model to use one, not both.")
        return fit_file(data, default, options, progress=True), default
    if path is None and model_path() == default and not default.exists():
        click.echo("There is no data and no model, so this fits a demo. For yours, give --data.")
        return fit_file(sample.TRAIN, default, options, progress=True), default
    path = model_path(path)
    model = load_model(path)
    if dim not in (None, model.dim):
        raise HodError(
            f"{path} has {model.dim} dimensions, not {dim}. "
            "Leave --dim out, or give --data to fit a new model."
        )
    return model, path


if __name__ == "__main__":
    main()
