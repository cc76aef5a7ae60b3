"""`Preprocessing` in ONNX: the crop, the resize and the mask."""

import numpy as np

from hod_edge.deploy.export.builder import Builder, Tensor
from hod_edge.frames.pixels import span
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.frames.resize import Shape, resize

MAX_FRAME_SIDE = 16_384
_IMPULSE, _STEPS = 254, 128  # their product resolves a weight of 1 / MAX_FRAME_SIDE


def preprocessed(builder: Builder, preprocessing: Preprocessing, frame: Shape | None) -> Tensor:
    """Declares `images`, and gives the encoder's input as whole numbers in float32.

    Without the shape of a `frame`, the images are the model's region at its input size already.
    """
    # TensorRT can do nothing with uint8 but cast it.
    pixels = builder.input("images", np.uint8, *(frame or preprocessing.shape), 3).cast(np.float32)
    if frame:
        pixels = _resized(pixels, frame, preprocessing)
    if preprocessing.ignored is not None:
        watched = preprocessing.paint(np.ones((*preprocessing.shape, 3), np.uint8))
        pixels = pixels * watched.astype(np.float32)
    return pixels


def _resized(pixels: Tensor, frame: Shape, preprocessing: Preprocessing) -> Tensor:
    """Each pass blends rows and then transposes. Sums are exact until they exceed 2^24."""
    (height, width), (left, top, right, bottom) = preprocessing.shape, preprocessing.region
    passes = (
        (frame[0], span(top, bottom, frame[0]), height, 3 * frame[1]),
        (frame[1], span(left, right, frame[1]), width, 3 * height),
    )
    total = 1
    for source, crop, target, samples in passes:
        places, weights = taps(crop.stop - crop.start, target)
        rows = pixels.reshape(0, source, samples).op("Gather", crop.start + places, axis=1)
        sums = pixels.builder.constant(weights[:, None].astype(np.float32)) @ rows
        pixels = sums.reshape(0, target, samples).op("Transpose", perm=[0, 2, 1])
        total *= int(weights[0].sum())
    means = ((pixels + (total / 2 + 0.25)) / float(total)).op("Floor")  # taps.h's `rounded_mean`
    return means.reshape(0, 3, height, width).op("Transpose", perm=[0, 2, 3, 1])


def taps(source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
    """The source pixels of each target pixel and their whole weights, each (target, taps).

    They are measured, as the response of `resize` to impulses too far apart to share a target.
    """
    period = -(-source // target) + 2
    combs = (np.arange(source) % period == phase for phase in range(period))
    shares = np.stack([_response(comb, target) for comb in combs], axis=1)
    weights = np.rint(shares * (source if source >= target else 2 * target)).astype(np.int64)
    # Of each comb, a target pixel sees the impulse that is nearest to its centre.
    centres, phases = (np.arange(target)[:, None] + 0.5) * source / target - 0.5, np.arange(period)
    places = phases + period * np.rint((centres - phases) / period).astype(np.int64)
    used = np.argsort(weights == 0, kind="stable")[:, : np.count_nonzero(weights, axis=1).max()]
    places, weights = (np.take_along_axis(table, used, 1) for table in (places, weights))
    return places.clip(0, source - 1), weights // np.gcd.reduce(weights, axis=None)


def _response(impulses: np.ndarray, target: int) -> np.ndarray:
    """The resize of a line of zeros and ones, more finely than one byte can give it.

    Stretching it towards a copy that is one level brighter dithers the rounding in even steps.
    """
    lines = (_IMPULSE * impulses + np.array([[0], [1]])).astype(np.uint8)
    ramp = resize(lines[..., None], (2 * _STEPS, target))[_STEPS // 2 : -_STEPS // 2, :, 0]
    return (ramp.mean(0) - 0.5) / _IMPULSE
