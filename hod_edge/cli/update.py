"""hod-edge bank, calibrate, threshold, ignore and undo"""

import json
from pathlib import Path
from typing import Any

import click

from hod_edge.bank.add import bank_add
from hod_edge.bank.calibrate import calibrate
from hod_edge.bank.remove import bank_remove
from hod_edge.bank.threshold import set_threshold
from hod_edge.bank.update import Update
from hod_edge.cli.info import describe_both_sides, describe_size, print_model
from hod_edge.cli.output import device_option, json_option, print_headed, print_table, printable
from hod_edge.model.store import undo
from hod_edge.model.summary import both_sides, per_class, summarise
from hod_edge.training.ignore import ignore

_FATES = {
    "added": "added",
    "held_out": "held out for the threshold",
    "skipped": "skipped",
    "strays": "left out as strays",
    "unreadable": "unreadable",
    "still_flagged": "added but still flagged",
    "forgotten": "earlier corrections forgotten to make room",
}
_force_option = click.option("--force", is_flag=True, help="Even if the model then catches less.")


@click.group()
def bank() -> None:
    """Teach a model new images, or make it forget a class."""


@bank.command()
@click.argument("model", type=Path)
@click.argument("data")
@click.option("--label", metavar="NAME", help="The class of all these images.")
@device_option
@_force_option
@json_option
def add(model: Path, data: str, as_json: bool, **options: Any) -> None:
    """Make DATA familiar: a new class, a new condition, or false alarms."""
    _print(bank_add(model, data, progress=True, **options), model, as_json)


@bank.command()
@click.argument("model", type=Path)
@click.option("--label", metavar="NAME", required=True, help="The class to forget.")
@_force_option
@json_option
def remove(model: Path, label: str, force: bool, as_json: bool) -> None:
    """Make a class unfamiliar."""
    _print(bank_remove(model, label, force=force), model, as_json)


@click.command("calibrate")
@click.argument("model", type=Path)
@click.argument("data")
@click.option("--false-alarm-rate", type=float, help="By default, the model's.")
@device_option
@_force_option
@json_option
def calibrate_command(model: Path, data: str, as_json: bool, **options: Any) -> None:
    """Set the threshold from DATA: fresh images of what the camera should see."""
    _print(calibrate(model, data, progress=True, **options), model, as_json)


@click.command("threshold", context_settings={"ignore_unknown_options": True})  # as -1 would be
@click.argument("model", type=Path)
@click.argument("value", type=float)
@_force_option
@json_option
def threshold_command(model: Path, value: float, force: bool, as_json: bool) -> None:
    """Set the threshold by hand, until the next calibrate."""
    _print(set_threshold(model, value, force=force), model, as_json)


@click.command("ignore")
@click.argument("model", type=Path)
@click.argument("mask")
@click.argument("data", required=False, metavar="DATA")
@device_option
@click.option("--force", is_flag=True, help="Even if the model forgets images, or goes blind.")
@json_option
def ignore_command(model: Path, mask: str, data: str | None, as_json: bool, **options: Any) -> None:
    """Ignore what is white in the image MASK, or with "none" clear the mask.

    DATA are the images that MODEL was fitted on and has been taught.
    """
    chosen = None if mask == "none" else mask
    _print(ignore(model, chosen, data, progress=True, **options), model, as_json)


@click.command("undo")
@click.argument("model", type=Path)
def undo_command(model: Path) -> None:
    """Take MODEL one step further back through its history."""
    print_model(undo(model), model)


def _print(update: Update, path: Path, as_json: bool) -> None:
    before, facts, classes = update.before.fp32, summarise(update.after), per_class(update.after)
    if as_json:
        figures = both_sides(update.after) | {
            key: facts[key] for key in ("bank_bytes", "novelty_bytes", "ignored_share")
        }
        figures |= {"threshold_before": before.threshold, "catch_before": before.catch()}
        figures |= {"images": update.images, "strays": update.strays, "classes": classes}
        click.echo(json.dumps(figures))
        return
    if fates := [f"{count} {_FATES[fate]}" for fate, count in update.images.items() if count]:
        click.echo(f"Images: {', '.join(fates)}.")
    if update.after is update.before:
        click.echo("There is nothing new to learn, and the model is unchanged.")
        return
    lines = {"Threshold": f"{before.threshold:.4g} -> {facts['threshold']:.4g}"}
    if facts["threshold_by_hand"]:
        flagged = update.after.fp32.held_out.scores > facts["threshold"]
        lines["Threshold"] += f", by hand; it flags {flagged.mean():.1%} of the held-out images"
    if update.after.preprocessing != update.before.preprocessing:
        lines["Ignored"] = f"{100 * facts['ignored_share']:.3g}% of the encoder's input"
    print_headed(lines | describe_both_sides(facts) | {"Bank": describe_size(facts)})
    click.echo()
    print_table(
        [
            {"Class": label, "bank rows": row["bank_rows"], "held out": row["held_out"]}
            | {"false alarms": "-" if row["false_alarms"] is None else f"{row['false_alarms']:.1%}"}
            for label, row in classes.items()
        ]
    )
    click.echo(f"\nTo go back: hod-edge undo {printable(str(path))}")
