"""The images that the report shows, read again from their sources."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from PIL import Image

from hod_edge.data.sources import Source
from hod_edge.data.stack import image_hash, load_each
from hod_edge.detector.detector import Detector
from hod_edge.evaluation.sets import Judged
from hod_edge.frames.pixels import Pixels

_SIDE = 128


@dataclass(frozen=True)
class Shown:
    """Some images of a set, by ascending index, with their tangents and JPEG thumbnails."""

    indices: np.ndarray
    tangents: np.ndarray
    thumbnails: list[bytes]


def show(detector: Detector, judged: Judged, indices: np.ndarray) -> Shown:
    tangents, thumbnails = [], []
    for _, group in groupby((judged.images[i] for i in indices), lambda image: id(image.source)):
        images = list(group)
        wanted = {image.position for image in images}
        samples = (s for position, s in enumerate(images[0].source.samples) if position in wanted)
        for _, _, pixels in load_each(Source(samples, None), lambda p: p, []):
            tangents.append(detector.embed(pixels)[0])
            thumbnails.append(_thumbnail(detector, pixels))
    return Shown(indices, np.array(tangents), thumbnails)


def find_references(
    detector: Detector, sources: Sequence[Source], names: Iterable[str]
) -> dict[tuple[str, str], bytes]:
    """Thumbnails by label and name. An image counts only if it is the very one in the bank."""
    bank = detector.variant.scorer.bank
    labels = dict(zip(bank.hashes.tolist(), bank.labels.tolist(), strict=True))
    # By the last part alone, in case the folder was given from another level.
    wanted = {name.rpartition("/")[2] for name in names}
    own_names = dict(zip(bank.hashes.tolist(), bank.names.tolist(), strict=True))
    found = {}
    for source in sources:
        samples = [sample for sample in source.samples if sample.name.rpartition("/")[2] in wanted]
        for _, _, pixels in load_each(Source(samples, None), lambda p: p, []) if samples else ():
            digest = image_hash(detector.model.preprocessing.unpainted(pixels))
            if digest in labels:
                found[labels[digest], own_names[digest]] = _thumbnail(detector, pixels)
    return found


def _thumbnail(detector: Detector, pixels: Pixels) -> bytes:
    content = io.BytesIO()
    image = detector.model.preprocessing.view(pixels).resized((_SIDE, _SIDE))
    Image.fromarray(image).save(content, "JPEG", quality=85)
    return content.getvalue()
