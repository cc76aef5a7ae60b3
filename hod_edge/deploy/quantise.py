"""A model's INT8 variant: as many layers as the score can bear, and its own bank and threshold."""

from dataclasses import replace

import numpy as np

from hod_edge import geometry
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.backends.engines.int8 import Quantiser
from hod_edge.backends.engines.probing import heat_noise
from hod_edge.bank.challenges import ALTERED_SOURCES, lost_catch, make_challenges
from hod_edge.bank.encoding import encode_images
from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError
from hod_edge.model.model import Encoded, HeldOut, Model, Variant
from hod_edge.model.probes import probe_images
from hod_edge.progress import progress_bar
from hod_edge.scoring.scorer import Bank
from hod_edge.search.selection import spread
from hod_edge.statistics.conformal import conformal_threshold

_RANGE_IMAGES, _TRIAL_IMAGES = 256, 16
_NOISE = 0.015  # how far INT8 may move an embedding or a heat: an RMS share of the threshold


def int8_variant(
    model: Model, stack: ImageStack, progress: bool
) -> tuple[Variant, tuple[int, int, float]]:
    """The variant, and its convolutions in INT8: how many, of how many, with what share of work.

    `stack` must hold the bank's and the held-out images.
    """
    rows = np.unique(_find(model.fp32.scorer.bank, stack))
    rows = np.random.default_rng(model.settings.seed).permutation(rows)
    _find(model.fp32.held_out.images, stack)  # before the slow part
    quantiser = Quantiser(model.fp32.graph, stack[rows[-_RANGE_IMAGES:]])
    layers = _affordable_layers(quantiser, model.fp32, stack[rows[:_TRIAL_IMAGES]], progress)
    share = sum(quantiser.work[layer] for layer in layers) / sum(quantiser.work.values())
    variant = through_graph(model, quantiser.quantised(layers), stack, progress)
    return variant, (len(layers), len(quantiser.work), share)


def through_graph(model: Model, graph: bytes, stack: ImageStack, progress: bool) -> Variant:
    """The FP32 variant, measured again through a `graph` that approximates its own.

    The patch bank stays FP32's: a new coreset would move scores further than INT8 does.
    """
    fp32, encode, title = model.fp32, CpuEncoder(graph), "Calibrating" if progress else None
    bank, old, exact = fp32.scorer.bank, fp32.held_out, CpuEncoder(fp32.graph)
    heads = encode_images(encode, stack, _find(bank, stack), title, fp32.scorer).outputs.head
    tangents = np.hstack([heads, bank.tangents[:, heads.shape[1] :]])  # rows keep their heights
    scorer = replace(fp32.scorer, bank=replace(bank, tangents=tangents))

    # Held-out scores are cross-validated, so they can be moved but not computed again.
    rows = _find(old.images, stack)
    outputs = encode_images(encode, stack, rows, title, scorer).outputs
    # Not the stored outputs: once the bank has grown, theirs may no longer be the hottest patches.
    unmoved = encode_images(exact, stack, rows, title, fp32.scorer).outputs
    change = scorer.score(outputs) - fp32.scorer.score(unmoved)
    scores = np.maximum(old.scores + change, 0)
    # Updates may have left the threshold off its quantile, so it too is moved.
    rate = model.settings.false_alarm_rate
    after, before = (conformal_threshold(s, old.weights, rate) for s in (scores, old.scores))

    familiar = stack[rows[spread(len(rows), ALTERED_SOURCES)]]
    variant = Variant(
        graph,
        scorer,
        max(fp32.threshold + after - before, 0.0),
        encode(probe_images(stack.shape)),
        HeldOut(replace(old.images, outputs=outputs).condensed(scorer), scores, old.weights),
        make_challenges(encode, stack.preprocessing, familiar).condensed(scorer),
        fp32.stray_share,
        fp32.nuisance + np.float32(after - before),
    )
    same_challenges = make_challenges(exact, stack.preprocessing, familiar)
    if lost := lost_catch(replace(fp32, challenges=same_challenges), variant):
        raise HodError(f"In INT8 the model would catch only {lost}. Use --precision fp16.")
    return variant


def _find(wanted: Bank | Encoded, stack: ImageStack) -> np.ndarray:
    places = dict(zip(stack.hashes.tolist(), range(len(stack)), strict=True))
    rows = np.array([places.get(digest, -1) for digest in wanted.hashes.tolist()])
    if len(missing := wanted.names[rows < 0]):
        raise HodError(
            f"INT8 encodes the model's own images again, and {len(missing)} are not in the data, "
            f"such as {missing[0]}. Give a --data for each source that it was fitted, added to or "
            "calibrated on."
        )
    return rows


def _affordable_layers(
    quantiser: Quantiser, fp32: Variant, images: np.ndarray, progress: bool
) -> list[str]:
    """Try each layer alone, then take those with the least noise for their work, as far as fits.

    A score is the frame's or the patches', never their sum, so each has the whole budget.
    """
    scorer, exact = fp32.scorer, CpuEncoder(fp32.graph)(images)

    def noise(layer: str) -> np.ndarray:
        """The variances of the frame's embedding and of the heat."""
        outputs = CpuEncoder(quantiser.quantised([layer]))(images)
        ours, theirs = (scorer.embed(each).astype(np.float64) for each in (outputs, exact))
        moves = [geometry.distance(ours, theirs, scorer.curvature)]
        if scorer.patches:
            moves.append(heat_noise(scorer.patches, outputs.patches, exact.patches))
        return np.square(moves).mean(1)

    trials = progress_bar(quantiser.layers, "Trying layers" if progress else None)
    variances = {layer: noise(layer) for layer in trials}
    chosen, left = [], (_NOISE * fp32.threshold) ** 2
    for layer in sorted(variances, key=lambda name: variances[name].max() / quantiser.work[name]):
        if (variances[layer] <= left).all():  # independent roundings add as variances
            chosen.append(layer)
            left -= variances[layer]
    if not chosen:
        raise HodError("No convolution of this model can bear INT8. Use --precision fp16.")
    return chosen
