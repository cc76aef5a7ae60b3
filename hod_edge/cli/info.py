"""hod-edge info and history"""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from hod_edge.bank.challenges import DESCRIPTIONS
from hod_edge.cli.output import json_option, print_headed, print_table, printable
from hod_edge.errors import HodError
from hod_edge.frames.preprocessing import FULL_RANGE
from hod_edge.model import store
from hod_edge.model.file import load_model
from hod_edge.model.model import Model
from hod_edge.model.summary import summarise

_FOCUSES = {
    "frame": "the frame, for unknown kinds of thing",
    "patches": "patches, for small things and defects",
}


@click.command()
@click.argument("model", type=Path)
@json_option
def info(model: Path, as_json: bool) -> None:
    """Show what MODEL holds, what false alarms to expect and what it catches."""
    loaded = load_model(model)
    if as_json:
        click.echo(json.dumps({**summarise(loaded), "file_bytes": model.stat().st_size}))
    else:
        print_model(loaded, model)


@click.command()
@click.argument("model", type=Path)
@json_option
def history(model: Path, as_json: bool) -> None:
    """List MODEL as it is, and the earlier versions that undo goes back through."""
    if not (earlier := store.history(model)):
        load_model(model)  # says what is wrong with it, if anything
    files = [(n, file) for n, file in enumerate([model, *earlier]) if file.exists()]
    versions = [{"undo_steps": steps, **_version(file)} for steps, file in files]
    if as_json:
        click.echo(json.dumps(versions))
    else:
        shown = [key for key in versions[0] if key != "path"]
        print_table(
            [
                {key.replace("_", " "): "-" if v[key] is None else v[key] for key in shown}
                for v in versions
            ]
        )


def _version(path: Path) -> dict[str, Any]:
    written = datetime.fromtimestamp(path.stat().st_mtime).astimezone()
    version = {"path": str(path), "written": written.isoformat(" ", "seconds")}
    try:
        model = load_model(path)
    except HodError:
        return (
            version
            | dict.fromkeys(("change", "classes", "bank_rows", "threshold"))
            | {"change": "unreadable"}
        )
    return version | {
        "change": model.last_change or None,
        "classes": len(model.classes),
        "bank_rows": len(model.fp32.scorer.bank),
        "threshold": model.fp32.threshold,
    }


def print_model(model: Model, path: Path) -> None:
    facts, (height, width) = summarise(model), model.preprocessing.shape
    origin = f"from {facts['calibration_images']} held-out images"
    if facts["threshold_by_hand"]:
        origin = "set by hand"
    lines = {
        "Encoder": f"{facts['backbone']} at {width} x {height} px, "
        f"{facts['graph_bytes'] / 1e6:.1f} MB ({', '.join(facts['variants'])})",
        "Focus": _FOCUSES[facts["focus"]] + ", in fixed light" * facts["fixed_light"],
        "Embedding": f"{facts['dim']} dimensions, method {facts['method']}",
        "Classes": f"{len(facts['classes'])}: {_listed(facts['classes'], 12)}",
        "Bank": describe_size(facts),
        "Patches": _describe_patches(facts),
        "Threshold": f"{facts['threshold']:.4g} {origin}",
        **describe_both_sides(facts),
    }
    if facts["levels"] != FULL_RANGE:
        lines["16-bit levels"] = "{} is black and {} is white".format(*facts["levels"])
    if facts["ignored_share"]:
        lines["Ignored"] = f"{100 * facts['ignored_share']:.3g}% of the encoder's input"
    if facts["strays"]:
        lines["Left out"] = f"{len(facts['strays'])} strays: {_listed(facts['strays'], 3)}"
    if facts["demo"]:
        lines["Demo"] = "fitted on the embedded sample of Fashion-MNIST, not on your images"
    click.echo(f"{printable(str(path))}, {path.stat().st_size / 1e6:.1f} MB")
    print_headed(lines)


def describe_size(facts: dict[str, Any]) -> str:
    bank = f"{facts['bank_rows']} rows, {facts['bank_bytes'] / 1e3:.0f} KB, k = {facts['k']}"
    clusters = f"; novelty clusters: {facts['clusters']}, {facts['novelty_bytes'] / 1e3:.0f} KB"
    return bank + clusters * bool(facts["clusters"])


def _describe_patches(facts: dict[str, Any]) -> str:
    if not facts["patch_grid"]:
        return "none, so no heat maps; a new fit has them"
    rows, columns = facts["patch_grid"]
    return (
        f"{columns} x {rows}, of {facts['patch_dim']} dimensions; "
        f"{facts['patch_bank_rows']} rows, {facts['patch_bank_bytes'] / 1e3:.0f} KB"
    )


def describe_both_sides(facts: dict[str, Any]) -> dict[str, str]:
    (low, high), asked = facts["false_alarm_range"], f"{100 * facts['false_alarm_rate']:g}%"
    false_alarms = f"expect {low:.1%} to {high:.1%} on images like those (asked for {asked})"
    if facts["images_lacking"]:
        false_alarms = (
            f"cannot promise {asked}: the held-out images are so alike that they count as "
            f"{facts['independent_images']:.0f}. That takes about {facts['images_lacking']} more, "
            "or fewer from other times."
        )
    catch = ", ".join(
        f"{share:.0%} of {DESCRIPTIONS[kind]}" for kind, share in facts["catch"].items()
    )
    return {"False alarms": false_alarms, "Catches": catch or "not measured until the next update"}


def _listed(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)
