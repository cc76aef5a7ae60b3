"""Time a training step of the dimension study, with and without what speeds it up on a GPU."""

from dataclasses import replace

import click
import torch
from harness import hardware, timed
from study.experiments import END_TO_END, PAPER, Experiment
from study.jobs import Job
from study.methods import METHODS, Setting

from hod_edge.training.devices import training_device

EXPERIMENTS = {experiment.name: experiment for experiment in (END_TO_END, PAPER)}
WAYS = {
    "plain": {"cuda_graph": False, "streams": False},
    "graph": {"cuda_graph": True, "streams": False},
    "graph+streams": {"cuda_graph": True, "streams": True},
}
COUNT = click.IntRange(min=1)
IMAGES, CLASSES = 1000, 10
START = 8  # steps that include every recording; a run of only these times the set-up


def seconds(experiment: Experiment, method: str, runs: int, way: str, steps: int) -> float:
    training = replace(experiment.training(method, seed=0), steps=steps)
    job = Job("", experiment.network, training, (Setting(experiment.dims[-1]),) * runs)
    pixels = torch.randint(256, (IMAGES, 32, 32, 3), dtype=torch.uint8, device=training_device())
    classes = torch.arange(IMAGES, device=pixels.device) % CLASSES
    return timed(lambda: job.train(pixels, classes, **WAYS[way]))[1]  # it waits for the GPU


@click.command(help=__doc__)
@click.option("--preset", type=click.Choice(list(EXPERIMENTS)), default="paper", show_default=True)
@click.option("--method", "methods", type=click.Choice(METHODS), multiple=True, default=["hod"])
@click.option("--way", "ways", type=click.Choice(list(WAYS)), multiple=True, default=["graph"])
@click.option("--runs", type=COUNT, default=1, show_default=True, help="Trained side by side.")
@click.option("--steps", type=COUNT, default=200, show_default=True)
def main(preset: str, methods: list[str], ways: list[str], runs: int, steps: int) -> None:
    gpu = {"gpu": torch.cuda.get_device_name()} if torch.cuda.is_available() else {}
    click.echo(hardware() | gpu)
    experiment = EXPERIMENTS[preset]
    for method in methods:
        seconds(experiment, method, 1, "plain", 2)  # loads the weights and the kernels
        for way in ways:
            short, long = (seconds(experiment, method, runs, way, START + n) for n in (0, steps))
            each = 1e3 * (long - short) / steps / runs
            click.echo(f"{method}, {way}: {each:.2f} ms a step and {short / runs:.2f} s to start")


if __name__ == "__main__":
    main()
