"""A model's INT8 variant: as many layers as the score can bear, and its own bank and threshold."""

from dataclasses import replace

import numpy as np
from tqdm import tqdm

from hod_edge import geometry
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.backends.engines.int8 import Quantiser
from hod_edge.bank.variant import calibrated, encode_probes, encode_rows
from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError
from hod_edge.model.model import Encodings, Model, Variant
from hod_edge.scoring.novelty import tangents

_RANGE_IMAGES, _TRIAL_IMAGES = 256, 16
_NOISE = 0.015  # how far INT8 may move an embedding, as a root mean square share of the threshold


def int8_variant(model: Model, stack: ImageStack, progress: bool) -> tuple[Variant, str]:
    """The variant, and how much of it is INT8. `stack` must hold the bank's and held-out images."""
    source = model.variants["fp32"]
    bank_rows, calibration_rows = (_find(rows, stack) for rows in (source.bank, source.calibration))
    # Calibration images take part in no choice, so ranges and trials use the bank's.
    rows = np.random.default_rng(model.settings.seed).permutation(np.unique(bank_rows))
    quantiser = Quantiser(source.graph, stack[rows[-_RANGE_IMAGES:]])
    layers = _affordable_layers(quantiser, model, stack[rows[:_TRIAL_IMAGES]], progress)
    graph = quantiser.quantised(layers)
    encode = CpuEncoder(graph)

    def again(before: Encodings, rows: np.ndarray) -> Encodings:
        now = encode_rows(encode, stack, rows, "Calibrating" if progress else None)
        return replace(before, head=now.head, features=now.features)

    bank, calibration = again(source.bank, bank_rows), again(source.calibration, calibration_rows)
    probes = encode_probes(encode, stack.size)
    share = sum(quantiser.work[layer] for layer in layers) / sum(quantiser.work.values())
    return (
        calibrated(model.settings, graph, source.novelty, bank, calibration, probes),
        f"{len(layers)} of {len(quantiser.work)} convolutions, {share:.0%} of their arithmetic",
    )


def _find(wanted: Encodings, stack: ImageStack) -> np.ndarray:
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
    quantiser: Quantiser, model: Model, images: np.ndarray, progress: bool
) -> list[str]:
    """Try each layer alone, then take those with the least noise for their work, as far as fits."""

    def embed(layers: list[str]) -> np.ndarray:
        outputs = CpuEncoder(quantiser.quantised(layers))(images)
        return tangents(*outputs, model.variants["fp32"].novelty).astype(np.float64)

    exact = embed([])
    variances = {
        layer: np.mean(geometry.distance(embed([layer]), exact, model.settings.curvature) ** 2)
        for layer in tqdm(quantiser.layers, "Trying layers", leave=False, disable=not progress)
    }
    chosen, left = [], (_NOISE * model.calibration().threshold) ** 2
    for layer in sorted(variances, key=lambda layer: variances[layer] / quantiser.work[layer]):
        if variances[layer] <= left:  # independent roundings add as variances
            chosen.append(layer)
            left -= variances[layer]
    if not chosen:
        raise HodError("No convolution of this model can bear INT8. Use --precision fp16.")
    return chosen
