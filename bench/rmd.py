"""Time OODMetric against the ood-detection package, and compare their scores.

The peer is installed apart: pip install --no-deps ood-detection fastcore
"""

import io
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import click
import numpy as np
from harness import hardware, print_table, timed
from ood_detection.core import OODMetric as PeerMetric
from sklearn.datasets import make_blobs
from threadpoolctl import threadpool_limits

from hod_edge.statistics.mahalanobis import OODMetric
from hod_edge.statistics.metrics import auroc


def fit_and_score(
    metric: Any, train: np.ndarray, labels: np.ndarray, queries: np.ndarray
) -> tuple[np.ndarray, float]:
    """The scores, and the seconds that fitting and scoring took together."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # the peer's progress
        return timed(lambda: metric(train, labels).compute_rmd(queries))


def compare(name: str, samples: int, dim: int, classes: int) -> dict[str, object]:
    """Train on `samples` rows of `classes` blobs. Score as many, half of them from other blobs."""
    rows, labels = make_blobs(4 * samples, dim, centers=2 * classes, random_state=0)
    known, half = labels < classes, samples // 2
    queries = np.concatenate([rows[known][-half:], rows[~known][:half]])
    data = rows[known][:samples], labels[known][:samples], queries
    (ours, our_time), (peers, peer_time) = (
        fit_and_score(m, *data) for m in (OODMetric, PeerMetric)
    )
    our_ranks, peer_ranks = (scores.argsort().argsort() for scores in (ours, peers))
    return {
        "data": f"{name}: {samples:,} x {dim}, {classes} classes",
        "ours, s": our_time,
        "peer, s": peer_time,
        "times faster": peer_time / our_time,
        "rank correlation": np.corrcoef(our_ranks, peer_ranks)[0, 1],
        "our AUROC": auroc(ours[:half], ours[half:]),
        "peer AUROC": auroc(peers[:half], peers[half:]),
    }


@click.command(help=__doc__)
def main() -> None:
    click.echo(hardware())
    with threadpool_limits(1):
        rows = [compare("well-conditioned", 10_000, dim, 10) for dim in (16, 128, 256)]
        print_table([*rows, compare("singular", 500, 1024, 5)])


if __name__ == "__main__":
    main()
