"""How small can the embedding get? FPR95 against dimension, for HOD, NPOS and the controls.

Give --data, a folder laid out as docs/dimensions.md says. For any other benchmark give --train,
--test, --near, --far and perhaps --validation, each in any form that `hod-edge fit` reads.
Every finished run is cached: repeat the command to resume. With --redraw nothing is trained, and
the tables and plots are made from the JSON files in --output.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from study.benchmarks import NAMES, Sources, load_benchmark, named_sources
from study.cache import Cache, provenance
from study.conduct import Study
from study.experiments import PRESETS, Experiment
from study.methods import METHODS
from study.results import Results
from study.tables import report
from study.workers import Workers

from hod_edge.cli.output import plain_messages
from hod_edge.errors import HodError

FOLDER = click.Path(file_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)


@click.command(help=__doc__)
@click.option("--preset", type=click.Choice(list(PRESETS)), default="end-to-end", show_default=True)
@click.option("--data", type=FOLDER)
@click.option("--known", type=click.Choice(NAMES), multiple=True)
@click.option("--train")
@click.option("--test")
@click.option("--validation", help="The outliers to tune on; else some known classes stand in.")
@click.option("--near", multiple=True)
@click.option("--far", multiple=True)
@click.option("--size", type=COUNT, default=32, show_default=True, help="Pixels a side to read.")
@click.option("--method", "methods", type=click.Choice(METHODS), multiple=True)
@click.option("--dim", "dims", type=COUNT, multiple=True)
@click.option("--tuned-dim", "tuned_dims", type=COUNT, multiple=True, help="Where to search.")
@click.option("--widenings", type=click.IntRange(min=0), help="The most rounds a search may add.")
@click.option("--seeds", type=COUNT)
@click.option("--steps", type=COUNT)
@click.option("--batch", type=COUNT)
@click.option("--backbone")
@click.option("--input-size", type=COUNT, help="Pixels a side that a pretrained backbone sees.")
@click.option("--jobs", type=COUNT, default=1, show_default=True, help="Worker processes.")
@click.option("--graphs/--no-graphs", default=True, help="On a GPU, replay recorded steps.")
@click.option("--streams/--no-streams", default=True, help="On a GPU, let a job's runs overlap.")
@click.option("--cache", type=FOLDER, default=".dimensions_cache", show_default=True)
@click.option("--output", type=FOLDER, default="bench/results/dimensions", show_default=True)
@click.option("--plots", type=FOLDER, help="The output folder unless given.")
@click.option("--redraw", is_flag=True)
@plain_messages()
def main(
    preset: str,
    data: Path | None,
    train: str | None,
    test: str | None,
    validation: str | None,
    near: Sequence[str],
    far: Sequence[str],
    size: int,
    jobs: int,
    graphs: bool,
    streams: bool,
    cache: Path,
    output: Path,
    plots: Path | None,
    redraw: bool,
    **options: Any,
) -> None:
    changes = {name: value for name, value in options.items() if value not in (None, ())}
    experiments = [replace(experiment, **changes) for experiment in PRESETS[preset]]
    if redraw:
        for experiment in experiments:
            draw(experiment, sorted(output.glob(f"{experiment.name}-*.json")), plots or output)
        return

    def sources(experiment: Experiment) -> dict[str, Sources]:
        if data and not (train or test or validation or near or far):
            return {name: named_sources(data, name) for name in experiment.known}
        if train and test and near and far and not data:
            return {Path(train).stem: Sources(train, test, validation, near, far, size)}
        raise click.UsageError("Give --data, or all of --train --test --near --far.")

    origin = provenance()
    with Workers(Cache.under(cache, origin), jobs, cuda_graph=graphs, streams=streams) as workers:
        for experiment in experiments:
            benchmarks = {
                name: load_benchmark(each, experiment.limits)
                for name, each in sources(experiment).items()
            }
            files = {name: output / f"{experiment.name}-{name}.json" for name in benchmarks}
            study = Study(experiment, benchmarks, workers)
            for name in study.run():
                study.results(name, origin).write(files[name])
            draw(experiment, sorted(files.values()), plots or output)


def draw(experiment: Experiment, files: Sequence[Path], plots: Path) -> None:
    """A Markdown report beside each file of results, and the plots."""
    from study.figures import plot_disks, plot_fpr95  # not at the top: workers import this file

    if not files:
        raise HodError(f"--output holds no results of the {experiment.name} study.")
    plots.mkdir(parents=True, exist_ok=True)
    benchmarks = [Results.read(file) for file in files]
    for file, results in zip(files, benchmarks, strict=True):
        file.with_suffix(".md").write_text(report(results), encoding="utf-8")
        plot_disks(results, plots / f"dimensions-{file.stem}-disk.png")
        click.echo(f"Wrote {file.with_suffix('.md')}")
    if len(benchmarks[0].dims) > 1:
        plot_fpr95(benchmarks, plots / f"dimensions-{experiment.name}.png")


if __name__ == "__main__":
    main()
