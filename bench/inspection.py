"""quality.py's inspection suite: small defects, found by us and by anomalib's detectors."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import click
from defects import Answer, InspectionSet, figures, image_files, inspection_sets
from harness import hardware, print_table, timed
from inspection_tables import SWEPT, UNCOUNTED, by_detector, by_patch_bank
from runs import Key, Run, read_runs, save_run

from hod_edge import Detector, HodError, fit
from hod_edge.model.summary import summarise

OPTIONS = ("peer_images", *SWEPT)  # those of quality.py that are only for this
OURS = "hod_edge"
PEERS = ("PaDiM, ResNet-18", "PatchCore, MobileNetV3", "PatchCore, WideResNet-50")  # cheap first

_cpu_timed: Callable[..., tuple[Any, float]] = partial(timed, clock=time.process_time)


def compare(
    data: Path,
    seeds: int,
    peers: bool,
    path: Path,
    options: dict[str, Any],
    sets: Sequence[str] = (),
    peer_images: int | None = None,
    refit: bool = False,
    **swept: Sequence[int],
) -> None:
    """Make the runs asked for, then print all that the file at `path` holds about these sets."""
    problems = inspection_sets(data, sets)
    names = [problem.name for problem in problems]
    keys = [
        *our_keys(names, seeds, options, swept),
        *(peer_keys(names, peer_images) if peers else ()),
    ]
    complete(keys, problems, path, refit)

    runs = [run for run in read_runs(path) if run.key.set in names]
    click.echo(
        "Percentages, with misses at 5% false alarms, and shipped misses at our own threshold.\n"
        f"Means leave out {', '.join(UNCOUNTED)}. With most_images, a peer is fitted on every n-th "
        "image of a larger set."
    )
    for rows in (by_detector(runs, names), by_patch_bank(runs, names)):
        if rows:
            click.echo()
            print_table(rows)


def our_keys(
    sets: Sequence[str], seeds: int, options: dict[str, Any], swept: dict[str, Sequence[int]]
) -> Iterator[Key]:
    """A run for each seed and each combination of the `swept` options' values."""
    for seed, values, name in product(range(seeds), product(*swept.values()), sets):
        yield Key(OURS, options | dict(zip(swept, values, strict=True)), name, seed)


def peer_keys(sets: Sequence[str], most_images: int | None) -> Iterator[Key]:
    options = {"most_images": most_images} if most_images else {}
    return (Key(peer, options, name, 0) for peer, name in product(PEERS, sets))


def complete(keys: Sequence[Key], sets: Sequence[InspectionSet], path: Path, refit: bool) -> None:
    """Make the runs that the file lacks, and with `refit` all of ours. Each is saved as it ends."""

    def is_due(key: Key) -> bool:
        return (refit and key.detector == OURS) or all(run.key != key for run in read_runs(path))

    due = list(filter(is_due, keys))
    if any(key.detector != OURS for key in due) and not find_spec("anomalib"):
        raise HodError('The peers need pip install -e ".[anomalib]". Or pass --no-peers.')
    click.echo(f"{len(keys) - len(due)} of {len(keys)} runs are already in {path}.", err=True)
    problems = {problem.name: problem for problem in sets}
    for key in filter(is_due, due):  # another process may have made it meanwhile
        click.echo(f"{key.detector} {key.options} on {key.set}, seed {key.seed}", err=True)
        measure, library = (ours, "hod-edge") if key.detector == OURS else (theirs, "anomalib")
        versions = {name: version(name) for name in (library, "torch")} | {"cpu": hardware()["cpu"]}
        save_run(path, Run(key, measure(problems[key.set], key), versions))


def ours(problem: InspectionSet, key: Key) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = key.options | {
            "seed": key.seed,
            "output": Path(folder, "model.hod"),
        }
        detector, seconds = _cpu_timed(lambda: fit(problem.train, progress=False, **options))
        with detector:
            facts = summarise(detector.model)
            return figures(problem, partial(_answer, detector)) | {
                "bank KB": (facts["bank_bytes"] + facts["patch_bank_bytes"]) / 1e3,
                "fit, CPU s": seconds,
                "train images": len(image_files(problem.train)),
            }


def theirs(problem: InspectionSet, key: Key) -> dict[str, float]:
    from anomalib_peers import Peer

    images = thinned(image_files(problem.train), key.options.get("most_images"))
    peer = Peer(key.detector, key.seed)
    _, seconds = _cpu_timed(lambda: peer.fit(images))
    return figures(problem, peer.answer) | {
        "bank KB": peer.bank_bytes / 1e3,
        "fit, CPU s": seconds,
        "train images": len(images),
    }


def thinned(images: list[Path], most: int | None) -> list[Path]:
    """Every n-th image, for the least n that leaves at most `most`."""
    return images[:: math.ceil(len(images) / most)] if most else images


def _answer(detector: Detector, path: Path) -> Answer:
    verdict = detector.predict(path)
    if verdict.heat is None:
        raise HodError("These options give a model without heat maps.")
    return Answer(verdict.score, verdict.heat, verdict.is_ood, verdict.boxes)
