"""The outputs of a stack's images."""

import numpy as np

from hod_edge.data.stack import ImageStack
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
    batches = (encode_array(encode, images) for images in stack.batches(rows, progress))
    if scorer:
        count = max(_MOST_PATCHES // len(rows), STORED)
        batches = (scorer.condensed(outputs, count) for outputs in batches)
    outputs = Outputs.joined(batches)
    return Encoded(outputs, stack.labels[rows], stack.names[rows], stack.hashes[rows])


def encode_array(encode: Encode, images: np.ndarray) -> Outputs:
    """As many at a time as keeps the feature maps in the processor's cache."""
    step = max(_BATCH_PIXELS // (images.shape[1] * images.shape[2]), 1)
    return Outputs.joined(map(encode, np.split(images, range(step, len(images), step))))
