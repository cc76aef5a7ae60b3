"""Misses at 5% false alarms, ours beside pytorch-ood's on the same backbone and input size.

The inspection suite, of small defects, is beside anomalib's.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import inspection
import numpy as np
from harness import hardware, print_table, timed
from peers import LastStage, detectors
from problems import SUITES, Problem
from synthetic import broken_frames

from hod_edge import fit
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.bank.encoding import encode_images
from hod_edge.cli.output import plain_messages
from hod_edge.data.sources import open_source
from hod_edge.data.stack import ImageStack
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.model.model import Model
from hod_edge.scoring.outputs import Outputs
from hod_edge.search.index import rows_within
from hod_edge.search.selection import select_rows
from hod_edge.statistics.metrics import auroc, miss_rate
from hod_edge.training.design import Design, choose_design
from hod_edge.training.options import EFFORTS, FitOptions

Row = dict[str, Any]
BANK_SIZES = (16_000, 32_000, 128_000)


def figures(problem: Problem, method: str, scores: list[np.ndarray], **more: float) -> Row:
    """`scores` are those of the known images, then of each unknown set."""
    known, *others = scores
    named = zip(problem.unknown, others, strict=True)
    misses = {name: 100 * miss_rate(known, other) for name, other in named}
    near = {"near AUROC": 100 * auroc(known, others[0])}
    return {"set": problem.name, "method": method, **misses, **near, **more}


def ablations(model: Model, tests: list[Outputs]) -> Iterator[tuple[str, list[np.ndarray]]]:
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


def ours(
    problem: Problem, tests: list[ImageStack], options: dict[str, Any], ablate: bool
) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.hod")
        detector, seconds = timed(
            lambda: fit(problem.train, output=path, progress=False, **options)
        )
        size = path.stat().st_size
    variant = detector.model.fp32
    encode, threshold = CpuEncoder(variant.graph), variant.threshold
    encoded = [encode_images(encode, test, np.arange(len(test))).outputs for test in tests]
    scores = list(map(variant.scorer.score, encoded))
    more = {
        "false alarms": 100 * np.mean(scores[0] > threshold),
        "near missed as shipped": 100 * np.mean(scores[1] <= threshold),
        "broken missed": 100 * np.mean(detector.score(broken(tests[0])) <= threshold),
        "MB": size / 1e6,
        "fit, s": seconds,
    }
    yield figures(problem, "hod_edge", scores, **more)
    if ablate:
        yield from (figures(problem, *ablation) for ablation in ablations(detector.model, encoded))


def theirs(problem: Problem, tests: list[ImageStack], design: Design) -> Iterator[Row]:
    """The peers set no threshold, so they keep every training image."""
    network = LastStage(design.effort.backbone, design.shape)
    with ImageStack(problem.train, Preprocessing(design.shape)) as train:
        fitted = detectors(network.of(train), train.labels)
    features = [network.of(test) for test in tests]
    weights = sum(parameter.nbytes for parameter in network.parameters())
    for name, (score, size) in fitted.items():
        scores = [score(test).numpy() for test in features]
        yield figures(problem, name, scores, MB=(weights + size) / 1e6)


def averaged(rows: list[Row]) -> list[Row]:
    """The mean for each set and method, and then for each method over all problems."""
    groups = defaultdict(list)
    for row in rows:
        groups[row["set"], row["method"]].append(row)
    if len({row["set"] for row in rows}) > 1:
        for row in rows:
            groups["mean", row["method"]].append(row)
    columns = list(rows[0])[2:]
    return [
        {"set": name, "method": method}
        | {c: float(np.mean([r[c] for r in group])) if c in group[0] else "" for c in columns}
        for (name, method), group in groups.items()
    ]


def compare(
    data: Path, suite: str, seeds: int, peers: bool, ablate: bool, output: Path | None, asked: Row
) -> None:
    rows: list[Row] = []
    options = FitOptions.of(**asked)
    for problem in SUITES[suite](data):
        design = choose_design(open_source(problem.train), options)
        with ExitStack() as opened:
            sources = (problem.known, *problem.unknown.values())
            tests = [
                opened.enter_context(ImageStack(s, Preprocessing(design.shape))) for s in sources
            ]
            for seed in range(seeds):
                rows += ours(problem, tests, asked | {"seed": seed}, ablate)
            if peers:
                rows += theirs(problem, tests, design)
    if not rows:
        raise click.ClickException(f"{data} holds no images for this suite. See docs/quality.md.")
    if output:
        report = {"hardware": hardware(), "suite": suite, "options": asked, "runs": rows}
        output.write_text(json.dumps(report, indent=1) + "\n")
    click.echo(f"{hardware()}\nPercentages, mean of {seeds} seeds. The backbone is pretrained.")
    print_table(averaged(rows))


def listed(kind: type) -> Callable[[str], tuple[Any, ...]]:
    return lambda text: tuple(map(kind, text.split(",")))


def inspection_option(name: str, text: str, **settings: Any) -> Callable[[Any], Any]:
    return click.option(name, help=f"Inspection: {text}", **settings)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--suite", default="camera", type=click.Choice([*SUITES, "inspection"]))
@click.option("--seeds", default=3, type=click.IntRange(0))
@click.option("--peers/--no-peers", default=True)
@click.option("--ablate", is_flag=True, help="Score with parts left out and smaller banks too.")
@click.option("--output", type=Path, help="A JSON file for every single run's figures.")
@click.option("--dim", type=int)
@click.option("--effort", type=click.Choice(list(EFFORTS)))
@click.option("--method")
@click.option("--backbone")
@click.option("--input-size", type=int)
@click.option("--bank-size", type=int)
@inspection_option("--sets", "only these.", type=listed(str), metavar="A,B")
@inspection_option("--patch-dim", "a fit for each.", type=listed(int), metavar="N,N")
@inspection_option("--patch-bank-size", "a fit for each.", type=listed(int), metavar="BYTES,BYTES")
@inspection_option("--peer-images", "the most that a peer is fitted on.", type=click.IntRange(1))
@inspection_option(
    "--refit", "make our runs again, even if --output has them.", is_flag=True, default=None
)
def main(
    data: Path, suite: str, seeds: int, peers: bool, ablate: bool, output: Path | None, **asked: Any
) -> None:
    asked = {name: value for name, value in asked.items() if value is not None}
    only = {name: asked.pop(name) for name in inspection.OPTIONS if name in asked}
    with plain_messages():
        if suite == "inspection":
            if ablate:
                raise click.UsageError("This suite has --patch-dim and --patch-bank-size instead.")
            inspection.compare(data, seeds, peers, output or Path("inspection.json"), asked, **only)
        elif only:
            name = next(iter(only)).replace("_", "-")
            raise click.UsageError(f"--{name} needs --suite inspection.")
        else:
            compare(data, suite, seeds, peers, ablate, output, asked)


if __name__ == "__main__":
    main()
