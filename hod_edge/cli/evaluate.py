"""hod-edge eval"""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from hod_edge.cli.output import device_option, json_option, print_table, printable
from hod_edge.data.sources import open_source
from hod_edge.detector.detector import Detector
from hod_edge.errors import HodError
from hod_edge.evaluation.compare import compare, judge
from hod_edge.model.file import check_output


@click.command("eval")
@click.argument("model", type=Path)
@click.option("--known", metavar="DATA", required=True, help="Fresh images of the known classes.")
@click.option(
    "--unknown", metavar="DATA...", required=True, multiple=True, help="Images to be flagged."
)
@click.argument("more_unknown", metavar="", nargs=-1)  # click's options take one value each
@click.option("--report", type=Path, metavar="FILE.html", help="Also write a page with plots.")
@click.option(
    "--references",
    metavar="DATA",
    multiple=True,
    help="What the model was fitted on or taught, for the report to picture.",
)
@device_option
@json_option
def evaluate(
    model: Path,
    known: str,
    unknown: tuple[str, ...],
    more_unknown: tuple[str, ...],
    report: Path | None,
    references: tuple[str, ...],
    device: str,
    as_json: bool,
) -> None:
    """Measure MODEL's false alarms and misses."""
    if report:
        _check_report(report)
    progress = sys.stderr.isatty()
    sources = {name: open_source(name, "test") for name in (*unknown, *more_unknown)}
    pictured = [open_source(name) for name in references]
    with Detector(model, device=device) as detector:
        familiar = judge(detector, known, progress=progress)
        others = {name: judge(detector, data, progress=progress) for name, data in sources.items()}
        figures = compare(detector, familiar, others)
        if as_json:
            click.echo(json.dumps(figures))
        else:
            _print(figures)
        if report:
            from hod_edge.evaluation.report.page import write_report

            write_report(report, detector, familiar, others, pictured)
            click.echo(f"Wrote {printable(str(report))}", err=True)


def _check_report(path: Path) -> None:
    check_output(path, ".html")
    if not all(map(find_spec, ("jinja2", "matplotlib"))):
        raise HodError('The report needs an extra: pip install -e ".[report]"')


def _print(figures: dict[str, Any]) -> None:
    known = figures["known"]
    accuracy = "" if known["accuracy"] is None else f", {known['accuracy']:.1%} classified right"
    click.echo(
        f"Known: {known['images']} images, {known['false_alarms']:.1%} false alarms{accuracy}\n"
    )
    columns = {
        "misses": "misses",
        "FPR95": "fpr95",
        "FPR95 (OpenOOD)": "fpr95_openood",
        "AUROC": "auroc",
        "AUPR": "aupr",
    }
    print_table(
        [
            {"Unknown": name, "images": row["images"]}
            | {heading: f"{row[key]:.1%}" for heading, key in columns.items()}
            for name, row in figures["unknown"].items()
        ]
    )
    click.echo(
        "\nmisses: unknown images accepted at the model's own threshold\n"
        "FPR95: unknown images accepted when 95% of the known ones are\n"
        "FPR95 (OpenOOD): known images flagged when 95% of the unknown ones are"
    )
