"""Compare Guard with pytorch-ood's detectors on the same embeddings of the camera sets.

docs/quality.md gives the layout of the data. Misses are at the threshold that accepts 95% of the
known test images, and false alarms at the guard's own.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import torch
from embeddings import Embedded, embedded
from harness import print_table
from peers import detectors
from pytorch_ood.detector import KNN, RMD, Mahalanobis

from hod_edge import Guard
from hod_edge.statistics.metrics import miss_rate

_SCENES = ("trash", "steel", "land")
_PARTS = 4

Embed = Callable[[Path], Embedded]


class Problem(NamedTuple):
    train: Embedded
    known: np.ndarray
    look_alikes: np.ndarray
    wrong_scenes: np.ndarray


def _wrong_scenes(folder: Path, split: str, embed: Embed) -> np.ndarray:
    others = (folder.parent / name / split for name in _SCENES if name != folder.name)
    return np.concatenate([embed(other).rows[::3] for other in others])


def reported(folder: Path, embed: Embed) -> Iterator[Problem]:
    train, known, unknown = (embed(folder / split) for split in ("train", "test", "unknown"))
    yield Problem(train, known.rows, unknown.rows, _wrong_scenes(folder, "test", embed))


def tuning(folder: Path, embed: Embed) -> Iterator[Problem]:
    """From training images: every fourth class is unknown, and a quarter of the rest is fresh."""
    images = embed(folder / "train")
    classes, counts = np.unique(images.labels, return_inverse=True, return_counts=True)[1:]
    parts = np.empty(len(classes), int)
    for number, count in enumerate(counts):
        parts[classes == number] = np.arange(count) * _PARTS // count
    for part in range(min(_PARTS, len(counts))):
        unknown, fresh = classes % _PARTS == part, parts == part
        known, far = images.rows[fresh & ~unknown], _wrong_scenes(folder, "train", embed)
        yield Problem(images.where(~fresh & ~unknown), known, images.rows[unknown], far)


def peers(train: Embedded) -> dict[str, Callable[[torch.Tensor], torch.Tensor]]:
    """Each on unit vectors and on the embeddings as they are, since either may be the better."""
    rows = torch.from_numpy(train.rows)
    classes = torch.from_numpy(np.unique(train.labels, return_inverse=True)[1])
    raw = {
        "KNN, k = 1": KNN(None, 1, normalize=False),
        "Mahalanobis": Mahalanobis(None),
        "RMD": RMD(None),
    }
    found = {name: score for name, (score, _) in detectors(rows, train.labels).items()}
    for name, detector in raw.items():
        found[f"{name}, raw"] = detector.fit_features(rows, classes).predict_features
    return found


def measure(problem: Problem) -> dict[str, tuple[float, ...]]:
    """For each row of the table, its figures."""
    queries, figures = problem[1:], dict[str, tuple[float, ...]]()

    def misses(known: np.ndarray, *unknown: np.ndarray) -> tuple[float, ...]:
        return tuple(100 * miss_rate(known, scores) for scores in unknown)

    own: dict[str, tuple[float, ...]] = {}
    for name, labels in (("Guard", problem.train.labels), ("Guard, no labels", None)):
        guard = Guard.fit(problem.train.rows, labels)
        known, *unknown = map(guard.score, queries)
        figures[name] = misses(known, *unknown)
        own[f"{name}: false alarms"] = (100 * float(np.mean(known > guard.threshold)),)
        own[f"{name}: misses"] = tuple(100 * float(np.mean(s <= guard.threshold)) for s in unknown)
        with tempfile.TemporaryDirectory() as folder:
            guard.save(path := Path(folder) / "a.guard")
            own[f"{name}: MB"] = (path.stat().st_size / 1e6,)
    for name, score in peers(problem.train).items():
        figures[name] = misses(*(score(torch.from_numpy(rows)).numpy() for rows in queries))
    return figures | own


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--backbone", default="resnet18.a1_in1k", help="A name in timm.", show_default=True)
@click.option("--size", default=128, help="Of the network's input.", show_default=True)
@click.option("--tuning", "tune", is_flag=True, help="Use the training folders alone.")
@click.option("--cache", type=click.Path(path_type=Path), help="[default: DATA/embeddings]")
def main(data: Path, backbone: str, size: int, tune: bool, cache: Path | None) -> None:
    embed = partial(embedded, backbone=backbone, size=size, store=cache or data / "embeddings")
    table: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for folder in sorted(train.parent for train in data.glob("camera/*/train")):
        results = [*map(measure, (tuning if tune else reported)(folder, embed))]
        for name in results[0]:
            table[name][folder.name] = np.mean([result[name] for result in results], 0)
    for cells in table.values():
        cells["Mean"] = np.mean([*cells.values()], 0)
    click.echo("Look-alike misses / wrong-scene misses, in percent.")
    print_table(
        [
            {"": name} | {key: " / ".join(f"{v:.1f}" for v in cell) for key, cell in cells.items()}
            for name, cells in table.items()
        ]
    )


if __name__ == "__main__":
    main()
