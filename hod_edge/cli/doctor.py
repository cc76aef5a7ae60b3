"""hod-edge doctor"""

import json
from pathlib import Path

import click

from hod_edge.cli.output import json_option, print_headed


@click.command()
@click.argument("model", type=Path, required=False)
@json_option
def doctor(model: Path | None, as_json: bool) -> None:
    """Say what will run where on this machine, and what is missing. Builds no engine."""
    from hod_edge.backends.diagnosis import diagnose

    report = diagnose(model)
    if as_json:
        click.echo(json.dumps(report))
    else:
        print_headed(report)
