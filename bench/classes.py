"""quality.py's suites of unknown kinds of frame: ours, with parts left out, and the peers."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.metadata import version
from itertools import product
from pathlib import Path
from time import process_time
from typing import Any

import click
import numpy as np
from harness import hardware, print_table, timed
from problems import SUITES, Problem
from runs import Key, Run, read_runs, save_run
from synthetic import broken_frames

from hod_edge import Detector
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.bank.encoding import encode_images
from hod_edge.data.stack import ImageStack
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.frames.resize import Shape
from hod_edge.model.model import Model
from hod_edge.scoring.outputs import Outputs
from hod_edge.search.index import rows_within
from hod_edge.search.selection import select_rows
from hod_edge.statistics.metrics import auroc, miss_rate
from hod_edge.training.api import fit_file
from hod_edge.training.design import choose_design, retraining
from hod_edge.training.options import FitOptions

OURS, FROZEN, FINE_TUNED, POOLED = "hod_edge", "frozen", "fine-tuned", "our features"
BANK_SIZES = (16_000, 32_000)

Figures = dict[str, float]
Results = Iterator[tuple[str, Figures]]  # by detector
Scores = list[np.ndarray]  # of the known images, then of each unknown set


def compare(
    data: Path,
    suite: str,
    seeds: int,
    peers: bool,
    path: Path,
    options: dict[str, Any],
    sets: Sequence[str] = (),
    refit: bool = False,
) -> None:
    """Make the runs that the file at `path` lacks, then print all that it holds about these sets.

    The peers that train get one seed, and those on our features one for each fit of ours.
    """
    problems = [p for p in SUITES[suite](data) if not sets or p.name.split("/")[0] in sets]
    if not problems:
        raise click.ClickException(f"{data} holds no images for this suite. See docs/quality.md.")
    jobs = [*product([OURS], range(seeds)), *([(FROZEN, 0), (FINE_TUNED, 0)] if peers else [])]
    for (kind, seed), problem in product(jobs, problems):
        key = Key(kind, options, problem.name, seed)
        done = (
            run.key._replace(detector=run.key.detector.split(":")[0]) for run in read_runs(path)
        )
        if key in done and not (refit and kind == OURS):
            continue
        click.echo(f"{kind} {options} on {problem.name}, seed {seed}", err=True)
        chosen = FitOptions.of(**options, seed=seed)
        results = ours(problem, chosen, peers) if kind == OURS else theirs(problem, chosen, kind)
        versions = {n: version(n) for n in ("hod-edge", "torch")} | {"cpu": hardware()["cpu"]}
        for detector, found in list(results):
            save_run(path, Run(key._replace(detector=detector), found, versions))

    names = {problem.name for problem in problems}
    click.echo("Percentages, with misses at 5% false alarms. The backbone is pretrained.")
    runs = [run for run in read_runs(path) if run.key.set in names and run.key.options == options]
    print_table(averaged(runs))


def ours(problem: Problem, options: FitOptions, peers: bool) -> Results:
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder, "model.hod"), process_time()
        model, seconds = timed(lambda: fit_file(problem.train, path, options, progress=False))
        costs = {"MB": path.stat().st_size / 1e6, "fit, s": seconds}
        costs["fit, CPU s"], detector = process_time() - start, Detector(path, device="cpu")
    variant = model.fp32
    encode, threshold = CpuEncoder(variant.graph), variant.threshold
    with opened(problem, model.preprocessing.shape) as (training, *tests):
        encoded = [encode_images(encode, test, np.arange(len(test))).outputs for test in tests]
        scores = list(map(variant.scorer.score, encoded))
        shipped = {
            "false alarms": 100 * float(np.mean(scores[0] > threshold)),
            "near missed as shipped": 100 * float(np.mean(scores[1] <= threshold)),
            "broken missed": 100 * float(np.mean(detector.score(broken(tests[0])) <= threshold)),
        }
        yield OURS, figures(problem, scores) | shipped | costs
        for name, scores in ablations(model, encoded):
            yield f"{OURS}: {name}", figures(problem, scores)
        if peers and not options.preset:
            import class_peers

            for name, scores in class_peers.scores(
                class_peers.pooled(variant.graph), training, tests
            ):
                yield f"{POOLED}: {name}", figures(problem, scores)


def theirs(problem: Problem, options: FitOptions, kind: str) -> Results:
    """The peers set no threshold, so they learn from every training image."""
    import class_peers

    design = choose_design(problem.train, options)
    if kind == FINE_TUNED:
        if not design.tunes:
            return
        design = retraining(design, problem.train, options)
    with opened(problem, design.shape) as (training, *tests):
        if kind == FROZEN:
            features = class_peers.frozen(design.effort, design.shape)
        else:
            features = class_peers.fine_tuned(design.effort, training, options.seed)
        for name, scores in class_peers.scores(features, training, tests):
            yield f"{kind}: {name}", figures(problem, scores)


@contextmanager
def opened(problem: Problem, shape: Shape) -> Iterator[list[ImageStack]]:
    """The training images, the known ones, and each unknown set."""
    sources = problem.train, problem.known, *problem.unknown.values()
    with ExitStack() as stacks:
        yield [stacks.enter_context(ImageStack(each, Preprocessing(shape))) for each in sources]


def figures(problem: Problem, scores: Scores) -> Figures:
    known, *others = scores
    named = zip(problem.unknown, others, strict=True)
    misses = {name: 100 * miss_rate(known, other) for name, other in named}
    return misses | {"near AUROC": 100 * auroc(known, others[0])}


def ablations(model: Model, tests: list[Outputs]) -> Iterator[tuple[str, Scores]]:
    """The same fit, scored with a part left out or with a smaller bank."""
    scorer, bank = replace(model.fp32.scorer, patches=None), model.fp32.scorer.bank
    yield "without patches", list(map(scorer.score, tests))
    if novelty := scorer.novelty:
        head = replace(scorer, bank=replace(bank, tangents=bank.tangents[:, :-1]), novelty=None)
        yield "head alone", list(map(head.score, tests))
        yield "novelty alone", [novelty.uncapped(test.features) for test in tests]
    for size in BANK_SIZES:
        small = scorer.keeping(select_rows(bank.labels, bank.hashes, rows_within(size, model.dim)))
        yield f"bank of {size // 1000} KB", list(map(small.score, tests))


def broken(known: ImageStack) -> list[np.ndarray]:
    images = known[np.linspace(0, len(known) - 1, 10).astype(int)]
    return [frame for frames in broken_frames(list(images)).values() for frame in frames]


def averaged(runs: list[Run]) -> list[dict[str, Any]]:
    """The mean for each set and detector, and then for each detector over all problems."""
    groups, names = defaultdict(list), [run.key.set.split("/")[0] for run in runs]
    for name, run in zip(names, runs, strict=True):
        groups[name, run.key.detector].append(run.figures)
    order = {name: place for place, name in enumerate(sorted(set(names)))}
    if len(order) > 1:
        for run in runs:
            groups["mean", run.key.detector].append(run.figures)
    columns = dict.fromkeys(column for run in runs for column in run.figures)
    return [
        {"set": name, "detector": detector, "runs": len(group)}
        | {c: float(np.mean([r[c] for r in group])) if c in group[0] else "" for c in columns}
        for (name, detector), group in sorted(
            groups.items(), key=lambda item: order.get(item[0][0], len(order))
        )
    ]
