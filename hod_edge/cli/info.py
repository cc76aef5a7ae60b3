"""hod-edge info"""

import json
from pathlib import Path

import click

from hod_edge.cli.output import json_option, printable, printable_lines
from hod_edge.model.file import load_model
from hod_edge.model.model import Model
from hod_edge.model.summary import describe, summarise


@click.command()
@click.argument("model", type=Path)
@json_option
def info(model: Path, as_json: bool) -> None:
    """Show what MODEL holds and what false alarms to expect."""
    loaded = load_model(model)
    if as_json:
        click.echo(json.dumps({**summarise(loaded), "file_bytes": model.stat().st_size}))
    else:
        print_model(loaded, model)


def print_model(model: Model, path: Path) -> None:
    click.echo(f"{printable(str(path))}, {path.stat().st_size / 1e6:.1f} MB")
    click.echo(printable_lines(describe(model)))
