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
from hod_edge.evaluation.compare import IMAGE_FIGURES, MASK_FIGURES, compare
from hod_edge.evaluation.layout import expanded, split
from hod_edge.evaluation.sets import judge_sets
from hod_edge.evaluation.table import write_table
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
        models.sort(key=lambda word: not word.lower().endswith(".hod"))
        return super().parse_args(ctx, [*named, "--", *models])


@click.command("eval", cls=_ManyValues)
@click.argument("model", type=Path)
@click.argument("whole_set", metavar="[SET]", required=False)
@click.option("--known", metavar="DATA...", multiple=True, help="Fresh, familiar images.")
@click.option("--unknown", metavar="DATA...", multiple=True, help="Images to be flagged.")
@click.option("--table", type=Path, metavar="FILE.csv", help="Also write a row for each image.")
@click.option("--report", type=Path, metavar="FILE.html", help="Also write a page with pictures.")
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
    whole_set: str | None,
    known: tuple[str, ...],
    unknown: tuple[str, ...],
    table: Path | None,
    report: Path | None,
    references: tuple[str, ...],
    device: str,
    as_json: bool,
) -> None:
    """Measure MODEL's false alarms and misses, on --known and --unknown data or on a SET.

    A SET is in MVTec AD's layout: test/good, test/<kind> and any masks in ground_truth/<kind>.
    """
    good, bad = _named_data(whole_set, known, unknown)
    if table:
        check_output(table, ".csv")
    if report:
        _check_report(report)
    pictured = [open_source(name) for name in references]
    with Detector(model, device=device) as detector:
        sets = judge_sets(detector, good, bad, progress=True)
        evaluation = compare(detector, *sets, progress=True)
        if as_json:
            click.echo(json.dumps(evaluation.figures))
        else:
            _print(evaluation.figures, classifies=len(detector.model.classes) > 1)
        if table:
            write_table(table, evaluation)
            click.echo(f"Wrote {printable(str(table))}", err=True)
        if report:
            from hod_edge.evaluation.report.page import write_report

            write_report(report, detector, evaluation, pictured)
            click.echo(f"Wrote {printable(str(report))}", err=True)


def _named_data(
    whole_set: str | None, known: tuple[str, ...], unknown: tuple[str, ...]
) -> tuple[list[str], list[str]]:
    if whole_set and known:
        raise click.UsageError(f"Got an extra argument ({whole_set}). Give a SET or --known.")
    if whole_set:
        good, kinds = split(whole_set)
        return expanded([str(good)], [*map(str, kinds), *unknown])
    if not known:
        raise click.UsageError("Missing option '--known', or a SET in MVTec AD's layout.")
    return expanded(known, unknown)


def _check_report(path: Path) -> None:
    check_output(path, ".html")
    if not all(map(find_spec, ("jinja2", "matplotlib"))):
        raise HodError('The report needs an extra: pip install -e ".[report]"')


def _print(figures: dict[str, Any], classifies: bool) -> None:
    known, rows = figures["known"], list(figures["unknown"].items())
    line = f"Known: {known['images']} images, {known['false_alarms']:.1%} false alarms"
    line += f" {_interval(known, 'false_alarms')}"
    if classifies and known["accuracy"] is not None:
        line += f", {known['accuracy']:.1%} classified right {_interval(known, 'accuracy')}"
    click.echo(line)
    if (worth := known["independent_images"]) < known["images"] / 2:
        click.echo(f"Each is much like the last, so they are worth {worth:.0f} independent ones.")
    if len(rows) > 1:
        rows.append(("overall", figures["overall"]))
    if rows:
        _print_figures([(name, row["images"], row) for name, row in rows], "images", IMAGE_FIGURES)
    if masked := [(name, row["masks"]["used"], row) for name, row in rows if row["masks"]]:
        _print_figures(masked, "masks", MASK_FIGURES)
    click.echo("\nIn brackets: 95% intervals." + ("" if rows else " Add --unknown for misses."))


def _print_figures(
    rows: list[tuple[str, int, dict[str, Any]]], counted: str, columns: dict[str, tuple[str, str]]
) -> None:
    """Each set has a line of figures, and below it a line of their intervals."""
    lines: list[dict[str, object]] = []
    for name, count, row in rows:
        shares = {h: "-" if row[k] is None else f"{row[k]:.1%}" for k, (h, _) in columns.items()}
        intervals = {heading: _interval(row, key) for key, (heading, _) in columns.items()}
        lines.append({"Unknown": name, counted: count, **shares})
        lines.append({"Unknown": "", counted: "", **intervals})
    click.echo()
    print_table(lines)
    click.echo("".join(f"\n{heading}: {meaning}" for heading, meaning in columns.values()))


def _interval(row: dict[str, Any], key: str) -> str:
    ends = row["intervals"].get(key)
    return f"({100 * ends[0]:.1f}-{100 * ends[1]:.1f})" if ends else ""
