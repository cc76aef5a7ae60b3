"""hod-edge bank, calibrate and undo"""

import json
import sys
from pathlib import Path
from typing import Any

import click

from hod_edge.bank import updates
from hod_edge.cli.info import print_model
from hod_edge.cli.output import device_option, json_option, print_table, printable
from hod_edge.model import store
from hod_edge.model.summary import per_class

_FATES = {
    "added": "added",
    "held_out": "held out for the threshold",
    "skipped": "skipped",
    "unreadable": "unreadable",
    "still_flagged": "added but still flagged",
}


@click.group()
def bank() -> None:
    """Teach a model new images, or make it forget a class."""


@bank.command()
@click.argument("model", type=Path)
@click.argument("data")
@click.option("--label", metavar="NAME", help="The class of all these images.")
@device_option
@json_option
def add(model: Path, data: str, as_json: bool, **options: Any) -> None:
    """Make DATA familiar: a new class, or false alarms of a known one."""
    _print(updates.bank_add(model, data, progress=sys.stderr.isatty(), **options), model, as_json)


@bank.command()
@click.argument("model", type=Path)
@click.option("--label", metavar="NAME", required=True, help="The class to forget.")
@json_option
def remove(model: Path, label: str, as_json: bool) -> None:
    """Make a class unfamiliar."""
    _print(updates.bank_remove(model, label), model, as_json)


@click.command()
@click.argument("model", type=Path)
@click.argument("data")
@click.option("--false-alarm-rate", type=float, help="By default, the model's.")
@device_option
@json_option
def calibrate(model: Path, data: str, as_json: bool, **options: Any) -> None:
    """Set the threshold from DATA: fresh images of what the camera should see."""
    _print(updates.calibrate(model, data, progress=sys.stderr.isatty(), **options), model, as_json)


@click.command()
@click.argument("model", type=Path)
def undo(model: Path) -> None:
    """Go back to MODEL as it was before its last change."""
    print_model(store.undo(model), model)


def _print(update: updates.Update, path: Path, as_json: bool) -> None:
    before, after = update.before.calibration(), update.after.calibration()
    classes, (low, high) = per_class(update.after), after.false_alarm_range()
    if as_json:
        figures: dict[str, Any] = {
            "threshold": after.threshold,
            "threshold_before": before.threshold,
        }
        figures |= {"false_alarm_range": [low, high], "images": update.images, "classes": classes}
        click.echo(json.dumps(figures))
        return
    if fates := [f"{count} {_FATES[fate]}" for fate, count in update.images.items() if count]:
        click.echo(f"Images: {', '.join(fates)}.")
    if update.after is update.before:
        click.echo("The model already has these images, and is unchanged.")
        return
    click.echo(
        f"Threshold: {before.threshold:.4g} -> {after.threshold:.4g}. "
        f"Expect {low:.1%} to {high:.1%} false alarms.\n"
    )
    print_table(
        [
            {"Class": label, "bank rows": row["bank_rows"], "held out": row["held_out"]}
            | {"false alarms": "-" if row["false_alarms"] is None else f"{row['false_alarms']:.1%}"}
            for label, row in classes.items()
        ]
    )
    click.echo(f"\nTo go back: hod-edge undo {printable(str(path))}")
