"""Time a step of the paper's CIFAR recipe and its parts, and project the whole run."""

from collections.abc import Callable

import click
import numpy as np
import torch
from harness import hardware, print_table, time_repeats
from study.methods import METHODS, Run, train_resnet

from hod_edge.training.augment import DRAWS_PER_VIEW, augment, to_float
from hod_edge.training.distributed import local_device

CLASSES = 10
WIDTH = 512  # of ResNet-18's features


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The mean, waiting for a GPU after each repeat."""

    def finished() -> None:
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    return float(time_repeats(finished, repeats).mean())


@click.command(help=__doc__)
@click.option("--method", type=click.Choice(METHODS), default="hod", show_default=True)
@click.option("--steps", type=click.IntRange(min=1), default=500, show_default=True)
def main(method: str, steps: int) -> None:
    device, run = local_device(), Run(method)
    click.echo(hardware() | {"device": str(device), "threads": str(torch.get_num_threads())})
    images = np.random.default_rng(0).integers(0, 256, (2 * run.batch, 32, 32, 3), np.uint8)
    labels = np.arange(len(images)) % CLASSES
    pixels, targets = (torch.as_tensor(array, device=device) for array in (images, labels))
    features = torch.rand(len(images), WIDTH, device=device, requires_grad=True)
    objective = run.objective(torch.nn.Identity(), WIDTH, CLASSES).to(device)

    def views() -> None:
        augment(to_float(pixels), torch.rand(len(pixels), DRAWS_PER_VIEW, device=device))

    def loss() -> None:
        objective(features, targets, run.steps - 1).backward()

    def whole(count: int) -> float:
        return seconds(lambda: train_resnet(Run(method, steps=count), "resnet18", images, labels))

    for warm_up in (views, loss, lambda: whole(1)):
        warm_up()
    times = {
        "augmentation": seconds(views, 10),
        "head and loss": seconds(loss, 10),
        "whole step": (whole(1 + steps) - whole(1)) / steps,  # less building the network
    }
    print_table(
        [
            {"part": part, "ms a step": 1e3 * each, "minutes a run": each * run.steps / 60}
            for part, each in times.items()
        ]
    )


if __name__ == "__main__":
    main()
