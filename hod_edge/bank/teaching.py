"""Making images familiar, and as little else as possible.

Each addition is a novelty cluster with a few bank rows. Both lie one threshold below the fitted
ones on the novelty coordinate, so the rows are out of reach of every frame outside the cluster.
A frame's verdict can therefore change only if it is inside.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from hod_edge.bank.building import bank_of
from hod_edge.bank.challenges import ALTERED
from hod_edge.bank.patches import taught_patches
from hod_edge.model.model import Encoded, Variant
from hod_edge.scoring.novelty import FITTED, Cluster, ball, gaussian
from hod_edge.scoring.scorer import Bank, Scorer
from hod_edge.search.selection import spread
from hod_edge.statistics.outliers import bisect, upper_fence

_FEWEST_FOR_A_GAUSSIAN = 8  # images; fewer cannot show how their kind varies
_NEARLY_FLAGGED = 0.9  # of the threshold
_TAUGHT_HEAT, _FRAME_PART = 0.5, 0.5  # likewise
_CONDITION = 3.0  # spreads of `upper_fence`, over the held-out scores
_APART = 1.5  # radii from a condition's mean to the nearest familiar image, at least
_RIM = 0.12  # of a cluster's radius, over which its height rises by one threshold
_BALL = 0.3  # of the way to the nearest thing that it must not take in
_FOLDS = 5
_MOST_ROWS = 100  # of one cluster, before repeats
_MOST_BALLS = 1000  # more than the limits would keep

Addition = tuple[Cluster | None, Encoded]  # no cluster without a novelty coordinate


def taught(variant: Variant, images: Encoded) -> Scorer:
    """The variant's scorer, changed so as to accept `images` at the same threshold."""
    patches, threshold = variant.scorer.patches, variant.threshold
    if patches and patches.onset is not None:
        hot = images[variant.scorer.score(images.outputs) > _NEARLY_FLAGGED * threshold]
        heat = min(_TAUGHT_HEAT * threshold, patches.onset or math.inf)
        patches = taught_patches(patches, hot.outputs.patches, hot.labels, heat)
    return replace(_taught_frames(_frames_alone(variant), images), patches=patches)


def overlap(variant: Variant, images: Encoded) -> float:
    """The share of the fit's familiar images that a Gaussian around `images` would take in."""
    return _share_inside(variant, _sized_gaussian(images)[0], images)


def _frames_alone(variant: Variant) -> Variant:
    """Without patches. If those lead, with the part of the threshold that they leave."""
    alone = replace(variant, scorer=replace(variant.scorer, patches=None))
    if not (variant.scorer.patches and variant.scorer.patches.onset == 0):
        return alone
    held_out = replace(variant.held_out, scores=alone.scorer.score(variant.held_out.images.outputs))
    return replace(alone, threshold=_FRAME_PART * variant.threshold, held_out=held_out)


def _taught_frames(variant: Variant, images: Encoded) -> Scorer:
    """A new class or condition is covered by Gaussians, and what is still flagged by small balls.

    A Gaussian around the mere tail of a known class would take in its look-alikes too.
    """
    scorer, limit = variant.scorer, _NEARLY_FLAGGED * variant.threshold
    far = max(upper_fence(variant.held_out.scores, _CONDITION), variant.threshold)
    for label in np.unique(images.labels).tolist():
        own, is_new = images[images.labels == label], label not in scorer.bank.labels
        scores = scorer.score(own.outputs)
        if is_new or np.median(scores) > far:
            covered = own if is_new else own[scores > limit]
            scorer = _extended(
                scorer, list(_gaussians(variant, covered, is_new)), variant.threshold
            )
        if label in scorer.bank.labels:
            own = own[scorer.score(own.outputs) > limit]
        balls = islice(_balls(variant, own), _MOST_BALLS)
        scorer = _extended(scorer, list(balls), variant.threshold)
    return scorer


def _gaussians(variant: Variant, images: Encoded, is_new: bool) -> Iterator[Addition]:
    if len(images) < _FEWEST_FOR_A_GAUSSIAN:
        return
    if variant.scorer.novelty is None:
        yield from [(None, images)] * is_new
        return
    cluster, held_out = _sized_gaussian(images)
    if not is_new:  # frames of one moment vary less than their condition does
        cluster = replace(cluster, radius=max(cluster.radius, _ball_radius(variant, cluster.mean)))
    # From a sunken floor it takes two rims to rise one threshold above the fitted rows.
    clearance = cluster.distances(_to_keep_out(variant)).min(initial=np.inf) / (1 + 2 * _RIM)
    cluster = replace(cluster, radius=min(cluster.radius, float(clearance)))
    reach = cluster.radius * (1 if is_new else _APART)
    shared = _share_inside(variant, replace(cluster, radius=reach), images)
    if cluster.radius < np.median(held_out) or (shared and not is_new):
        for half in bisect(images.outputs.features):
            yield from _gaussians(variant, images[half], is_new)
    else:
        # Familiar images inside a sunken cluster would lose sight of their own class's rows.
        yield _with_rim(cluster, variant.threshold, sunken=shared < 0.01), images


def _balls(variant: Variant, images: Encoded) -> Iterator[Addition]:
    """One for each image that no earlier ball covers."""
    head, features = images.outputs.head, images.outputs.features
    novelty, left = variant.scorer.novelty, np.ones(len(images), bool)
    for row in np.flatnonzero(left):
        if not left[row]:
            continue
        cluster, covered = None, np.linalg.norm(head - head[row], axis=1) < variant.threshold / 4
        if novelty:
            radius = _ball_radius(variant, features[row])
            cluster = _with_rim(
                ball(str(images.labels[row]), features[row], radius), variant.threshold
            )
            covered &= cluster.distances(features) < radius
        left &= ~covered
        yield cluster, images[row : row + 1]


def _ball_radius(variant: Variant, centre: np.ndarray) -> float:
    novelty = variant.scorer.novelty
    assert novelty
    fitted = [cluster.mean for cluster in novelty.clusters if cluster.addition == FITTED]
    others = np.vstack([*fitted, variant.challenges.outputs.features])
    return max(_BALL * float(np.linalg.norm(others - centre, axis=1).min()), 1e-4)


def _sized_gaussian(images: Encoded) -> tuple[Cluster, np.ndarray]:
    """With a radius that holds nine in ten of the cross-validated distances, and those."""
    features, label, distances = images.outputs.features, str(images.labels[0]), []
    for fold in np.array_split(np.arange(len(features)), _FOLDS):  # in blocks, as in data/folds.py
        distances.append(gaussian(label, np.delete(features, fold, 0)).distances(features[fold]))
    held_out = np.concatenate(distances)
    radius = max(float(np.quantile(held_out, 0.9)), 1e-4)
    return replace(gaussian(label, features), radius=radius), held_out


def _with_rim(cluster: Cluster, threshold: float, sunken: bool = True) -> Cluster:
    slope = max(threshold, 1e-6) / (_RIM * cluster.radius)
    return replace(cluster, slope=slope, floor=-threshold if sunken else 0.0)


def _to_keep_out(variant: Variant) -> np.ndarray:
    outputs = variant.challenges.outputs[variant.challenges.kinds != ALTERED]
    return outputs.features[variant.flags(outputs)]


def _share_inside(variant: Variant, cluster: Cluster, own: Encoded) -> float:
    held_out, novelty = variant.held_out, variant.scorer.novelty
    assert novelty
    features = held_out.images.outputs.features
    fitted = (novelty.coordinate(features) >= 0) & (held_out.scores <= variant.threshold)
    features = features[fitted & ~np.isin(held_out.images.hashes, own.hashes)]
    return float((cluster.distances(features) < cluster.radius).sum() / max(len(features), 1))


def _extended(scorer: Scorer, additions: list[Addition], threshold: float) -> Scorer:
    if not additions:
        return scorer
    banks, clusters = [scorer.bank], []
    for number, (cluster, images) in enumerate(additions, int(scorer.bank.additions.max()) + 1):
        images = images[spread(len(images), _MOST_ROWS)]
        rows = bank_of(images, cluster.floor if cluster else None, number)
        # The score asks for the k-th neighbour, so a row on its own counts only if repeated.
        gaps = np.sort(np.linalg.norm(rows.tangents[:, None] - rows.tangents, axis=2))
        alone = (
            gaps[:, scorer.k - 1] > threshold / 2 if len(rows) >= scorer.k else [True] * len(rows)
        )
        banks.append(rows[np.arange(len(rows)).repeat(np.where(alone, scorer.k, 1))])
        clusters += [replace(cluster, addition=number)] if cluster else []
    novelty = scorer.novelty and replace(
        scorer.novelty, clusters=(*scorer.novelty.clusters, *clusters)
    )
    return replace(scorer, bank=Bank.joined(banks), novelty=novelty)
