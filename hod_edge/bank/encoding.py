"""The outputs of a stack's images."""

import numpy as np

from hod_edge.data.stack import ImageStack
from hod_edge.model.model import Encoded
from hod_edge.scoring.outputs import Encode, Outputs


def encode_images(
    encode: Encode, stack: ImageStack, rows: np.ndarray, progress: str | None = None
) -> Encoded:
    outputs = Outputs.joined(map(encode, stack.batches(rows, progress)))
    return Encoded(outputs, stack.labels[rows], stack.names[rows], stack.hashes[rows])
