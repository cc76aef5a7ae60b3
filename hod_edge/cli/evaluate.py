"""hod-edge eval"""

import json
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import click

from hod_edge.cli.output import device_option, json_option, print_table, printable
from hod_edge.data.sources import open_source
from hod_edge.detector.detector import Detector
from hod_edge.errors import HodError
from hod_edge.evaluation.compare import compare
from hod_edge.evaluation.sets import judge_sets
from hod_edge.model.file import check_output


class _ManyValues(click.Command):
    """Reads `--known a b` as `--known a --known b`, since click's options take one value each.

    A bare word belongs to the last such option before it, unless it is the model.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [p for p in self.params if isinstance(p, click.Option) and not p.is_flag]
        takes_many = {name: option.multiple for option in options for name in option.opts}
        named: list[str] = []
        models, owner, options_ended, words = [], None, False, iter(args)
        for word in words:
            if word == "--" and not options_ended:
                options_ended = True
            elif word.startswith("-") and not options_ended:
                value = list(islice(words, word in takes_many))
                if word in takes_many and (not value or value[0].startswith("--")):
                    raise click.UsageError(f"Option '{word}' requires an argument.", ctx)
                named += [word, *value]
                name = word.partition("=")[0]
                owner = name if takes_many.get(name) else owner
            elif owner and not word.lower().endswith(".hod"):
                named.append(f"{owner}={word}")
            else:
                models.append(word)
        return super().parse_args(ctx, [*named, "--", *models])


@click.command("eval", cls=_ManyValues)
@click.argument("model", type=Path)
@click.option(
    "--known", metavar="DATA...", required=True, multiple=True, help="Fresh, familiar images."
)
@click.option(
    "--unknown", metavar="DATA...", required=True, multiple=True, help="Images to be flagged."
)
@click.option("--report", type=Path, metavar="FILE.html", help="Also write a page with plots.")
@click.option(
    "--references",
    metavar="DATA...",
    multiple=True,
    help="What the model was fitted on or taught, for the report to picture.",
)
@device_option
@json_option
def evaluate(
    model: Path,
    known: tuple[str, ...],
    unknown: tuple[str, ...],
    report: Path | None,
    references: tuple[str, ...],
    device: str,
    as_json: bool,
) -> None:
    """Measure MODEL's false alarms and misses."""
    if report:
        _check_report(report)
    pictured = [open_source(name) for name in references]
    with Detector(model, device=device) as detector:
        familiar, others = judge_sets(detector, known, unknown, progress=True)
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
