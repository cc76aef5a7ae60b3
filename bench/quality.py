"""Misses at 5% false alarms, ours beside the peers'. Runs already in --output are not repeated."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import classes
import click
import inspection
from problems import SUITES

from hod_edge.cli.output import plain_messages
from hod_edge.training.options import EFFORTS


def listed(kind: type) -> Callable[[str], tuple[Any, ...]]:
    return lambda text: tuple(map(kind, text.split(",")))


def inspection_option(name: str, text: str, **settings: Any) -> Callable[[Any], Any]:
    return click.option(name, help=f"Inspection: {text}", **settings)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--suite", default="camera", type=click.Choice([*SUITES, "inspection"]))
@click.option("--seeds", default=3, type=click.IntRange(0))
@click.option("--peers/--no-peers", default=True)
@click.option("--output", type=Path, help="The JSON file of every run.  [default: SUITE.json]")
@click.option("--sets", type=listed(str), metavar="A,B", help="Only these.")
@click.option("--refit", is_flag=True, default=None, help="Make our runs again.")
@click.option("--device")
@click.option("--dim", type=int)
@click.option("--effort", type=click.Choice(list(EFFORTS)))
@click.option("--method")
@click.option("--backbone")
@click.option("--input-size", type=int)
@click.option("--bank-size", type=int)
@inspection_option("--patch-dim", "a fit for each.", type=listed(int), metavar="N,N")
@inspection_option("--patch-bank-size", "a fit for each.", type=listed(int), metavar="BYTES,BYTES")
@inspection_option("--peer-images", "the most that a peer is fitted on.", type=click.IntRange(1))
def main(
    data: Path, suite: str, seeds: int, peers: bool, output: Path | None, **asked: Any
) -> None:
    asked = {name: value for name, value in asked.items() if value is not None}
    chosen = {name: asked.pop(name) for name in ("sets", "refit") if name in asked}
    only = {name: asked.pop(name) for name in inspection.OPTIONS if name in asked}
    output = output or Path(f"{suite}.json")
    with plain_messages():
        if suite == "inspection":
            inspection.compare(data, seeds, peers, output, asked, **chosen, **only)
        elif only:
            name = next(iter(only)).replace("_", "-")
            raise click.UsageError(f"--{name} needs --suite inspection.")
        else:
            classes.compare(data, suite, seeds, peers, output, asked, **chosen)


if __name__ == "__main__":
    main()
