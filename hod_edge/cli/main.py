"""The hod-edge command."""

import click

from hod_edge.cli.build_engine import build_engine
from hod_edge.cli.doctor import doctor
from hod_edge.cli.evaluate import evaluate
from hod_edge.cli.export import export
from hod_edge.cli.fit import fit
from hod_edge.cli.info import history, info
from hod_edge.cli.output import PlainGroup
from hod_edge.cli.predict import predict
from hod_edge.cli.serve import serve
from hod_edge.cli.update import (
    bank,
    calibrate_command,
    ignore_command,
    threshold_command,
    undo_command,
)
from hod_edge.cli.watch import watch


@click.group(
    cls=PlainGroup,
    commands=[
        fit,
        predict,
        evaluate,
        watch,
        serve,
        bank,
        calibrate_command,
        threshold_command,
        ignore_command,
        undo_command,
        history,
        info,
        build_engine,
        export,
        doctor,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="hod-edge")
def main() -> None:
    """Tell when, and where, a camera sees something that it was not built for."""
