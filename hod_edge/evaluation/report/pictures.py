"""The images that the report shows, read again from their sources."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from hod_edge.data.sources import Source
from hod_edge.data.stack import image_hash, load_each
from hod_edge.detector.boxes import Box
from hod_edge.detector.detector import Detector
from hod_edge.detector.drawing import draw
from hod_edge.evaluation.defects import defect_of
from hod_edge.evaluation.sets import JudgedImage, read_again
from hod_edge.frames.pixels import Pixels

_CYAN = "#00e5ff"  # no heat has this colour
_SIDE = 320


def tangents(detector: Detector, images: Iterable[JudgedImage]) -> np.ndarray:
    return detector.embed(pixels for _, pixels in read_again(images))


def plain(detector: Detector, images: Iterable[JudgedImage]) -> list[bytes]:
    return [_jpeg(_picture(detector, pixels, marked=False)) for _, pixels in read_again(images)]


def marked(detector: Detector, images: Iterable[JudgedImage]) -> list[bytes]:
    """Each with its heat map and boxes, and the outline of its defect if it has a mask."""
    pictures = []
    for image, pixels in read_again(images):
        picture = _picture(detector, pixels, marked=True)
        if (defect := defect_of(image, pixels)) is not None:
            picture.paste(_CYAN, mask=_outline(defect, picture.size))
        pictures.append(_jpeg(picture))
    return pictures


def find_references(
    detector: Detector, sources: Sequence[Source], names: Iterable[str]
) -> dict[tuple[str, str], bytes]:
    """Pictures by label and name. An image counts only if it is the very one in the bank."""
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
                picture = _picture(detector, pixels, marked=False)
                found[labels[digest], own_names[digest]] = _jpeg(picture)
    return found


def _picture(detector: Detector, pixels: Pixels, *, marked: bool) -> Image.Image:
    """A small frame is enlarged first, or the lines would hide it."""
    verdict, zoom = detector.predict(pixels), max(_SIDE // max(pixels.array.shape[:2]), 1)
    if zoom > 1:
        pixels = pixels._replace(array=np.asarray(pixels.array).repeat(zoom, 0).repeat(zoom, 1))
    boxes = tuple(
        Box._make([*(zoom * side for side in box[:4]), box.score]) for box in verdict.boxes
    )
    verdict = replace(verdict, boxes=boxes) if marked else replace(verdict, heat=None, boxes=())
    return draw(pixels, verdict, detector.model.preprocessing, _SIDE)


def _outline(mask: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Just outside `mask`, which keeps its thinnest scratch when shrunk to `size`."""
    shrunk = Image.fromarray(mask.astype(np.float32)).resize(size, Image.Resampling.BOX)
    inside = Image.fromarray(np.asarray(shrunk) > 0).convert("L")
    return ImageChops.subtract(inside.filter(ImageFilter.MaxFilter(3)), inside)


def _jpeg(picture: Image.Image) -> bytes:
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=80, subsampling=0)  # or thin lines lose their colour
    return content.getvalue()
