"""The outputs of a stack's images."""

from collections.abc import Iterator

import numpy as np

from hod_edge.backends.cpu import CpuEncoder
from hod_edge.data.stack import ImageStack, map_ahead
from hod_edge.model.model import Encoded
from hod_edge.scoring.outputs import Encode, Outputs
from hod_edge.scoring.patches import STORED
from hod_edge.scoring.scorer import Scorer

_BATCH_PIXELS = 1 << 17
_MOST_PATCHES = 200_000


def encode_images(
    encode: Encode,
    stack: ImageStack,
    rows: np.ndarray,
    progress: str | None = None,
    scorer: Scorer | None = None,
) -> Encoded:
    """With a `scorer`, many images keep only their hottest patches, which bounds the memory."""
    batches: Iterator[Outputs] = map(encode, stack.batches(rows, progress))
    if scorer:
        count = max(_MOST_PATCHES // len(rows), STORED)
        batches = (scorer.condensed(outputs, count) for outputs in batches)
    outputs = Outputs.joined(batches)
    return Encoded(outputs, stack.labels[rows], stack.names[rows], stack.hashes[rows])


def encode_array(encode: Encode, images: np.ndarray) -> Outputs:
    """A few at a time."""
    return Outputs.joined(map(encode, np.split(images, range(16, len(images), 16))))


def bulk_encoder(graph: bytes) -> Encode:
    """Each core takes images of its own, which is quicker than sharing the layers of each."""
    encode = CpuEncoder(graph, threads=1)
    return lambda images: Outputs.joined(map_ahead(encode, _batches(images)))


def _batches(images: np.ndarray) -> list[np.ndarray]:
    """Small enough for their feature maps to stay in the processor's cache."""
    step = min(max(_BATCH_PIXELS // (images.shape[1] * images.shape[2]), 1), 4)
    return np.split(images, range(step, len(images), step))
