"""How small can the embedding get? FPR95 against dimension, for HOD, NPOS and the controls.

Give --data, a folder of the .npz files that docs/dimensions.md lists. For any other benchmark give
--train, --test, --validation, --near and --far, each in any form that `hod-edge fit` reads.
Every finished run is cached: repeat the command to resume.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click
from harness import hardware
from platformdirs import user_cache_path
from study.experiments import PRESETS, Experiment
from study.figures import Results, plot_disk, plot_fpr95
from study.lines import measure_lines
from study.methods import METHODS
from study.networks import Networks
from study.splits import Sources, cifar_sources, load_splits

from hod_edge.cli.output import plain_messages

FOLDER = click.Path(file_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)


@click.command(help=__doc__)
@click.option("--preset", type=click.Choice(list(PRESETS)), default="frozen", show_default=True)
@click.option("--data", type=FOLDER)
@click.option("--known", type=click.Choice(["cifar10", "cifar100"]), multiple=True, help="Both.")
@click.option("--train")
@click.option("--test")
@click.option("--validation", help="The outliers that settings are chosen on.")
@click.option("--near", multiple=True)
@click.option("--far", multiple=True)
@click.option("--size", type=COUNT, default=32, show_default=True, help="Pixels a side.")
@click.option("--method", "methods", type=click.Choice(METHODS), multiple=True)
@click.option("--dim", "dims", type=COUNT, multiple=True)
@click.option("--seeds", type=COUNT)
@click.option("--steps", type=COUNT)
@click.option("--batch", type=COUNT)
@click.option("--backbone")
@click.option("--cache", type=FOLDER, default=user_cache_path("hod-edge") / "dimensions")
@click.option("--output", type=FOLDER, default="bench/results/dimensions", show_default=True)
@click.option("--plots", type=FOLDER, help="The output folder unless given.")
@plain_messages()
def main(
    preset: str,
    data: Path | None,
    known: Sequence[str],
    train: str | None,
    test: str | None,
    validation: str | None,
    near: Sequence[str],
    far: Sequence[str],
    size: int,
    cache: Path,
    output: Path,
    plots: Path | None,
    **changes: Any,
) -> None:
    experiment = replace(
        PRESETS[preset], **{name: value for name, value in changes.items() if value}
    )
    if data and not (train or test or validation or near or far):
        benchmarks = {name: cifar_sources(data, name) for name in known or ("cifar10", "cifar100")}
    elif train and test and validation and near and far and not data:
        benchmarks = {Path(train).stem: Sources(train, test, validation, near, far)}
    else:
        raise click.UsageError("Give --data, or all of --train --test --validation --near --far.")
    plots = plots or output
    for folder in (output, plots):
        folder.mkdir(parents=True, exist_ok=True)

    setting = (
        f"frozen, pretrained {experiment.backbone}"
        if experiment.frozen
        else f"{experiment.backbone} from scratch"
    )
    title = (
        f"{setting}; {experiment.steps:,} steps of {experiment.batch}; seeds: {experiment.seeds}"
    )
    results: dict[str, Results] = {}
    for name, sources in benchmarks.items():
        splits = load_splits(sources, size, experiment.train_limit, experiment.test_limit)
        networks = Networks(experiment, splits, cache)
        results[name] = Results(splits.near, splits.far, measure_lines(networks))
        save(output / f"{preset}-{name}", experiment, splits.sizes, results[name])
        if len(results) == 1 and 2 in experiment.dims and "hod" in experiment.methods:
            disk = networks.embedded(networks.runs("hod", 2)[0])
            heading = f"HOD in 2 dimensions on {name}: {setting}"
            plot_disk(splits, disk, plots / f"dimensions-{preset}-disk.png", heading)
    plot_fpr95(results, plots / f"dimensions-{preset}.png", title, novelty=False)
    if experiment.frozen:
        plot_fpr95(results, plots / f"dimensions-{preset}-novelty.png", title, novelty=True)


def save(stem: Path, experiment: Experiment, sizes: Mapping[str, int], results: Results) -> None:
    """A Markdown table, and JSON with a measurement a line, so that changes are easy to review."""
    about: dict[str, Any] = {"hardware": hardware(), "plan": asdict(experiment), "images": sizes}
    about |= {"near": results.near, "far": results.far}
    listed = ",\n".join(json.dumps(m, separators=(",", ":")) for m in results.measurements)
    Path(f"{stem}.json").write_text(f'{{"about": {json.dumps(about)},\n"rows": [\n{listed}\n]}}\n')
    Path(f"{stem}.md").write_text(results.table(), encoding="utf-8")
    click.echo(f"{stem.name}\n{results.table()}")


if __name__ == "__main__":
    main()
