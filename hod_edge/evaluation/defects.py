"""How well heat maps and boxes agree with the masks of a set's defects."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from hod_edge.detector.detector import Detector
from hod_edge.errors import HodError, HodWarning
from hod_edge.evaluation.layout import find_mask, read_mask
from hod_edge.evaluation.sets import JudgedImage, JudgedSet, read_again
from hod_edge.frames.decode import OutOfMemoryError
from hod_edge.frames.pixels import Pixels, span
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.statistics.intervals import Evidence, Interval, bootstrap, wilson
from hod_edge.statistics.localisation import (
    PRO_LIMIT,
    PixelHistogram,
    aupro,
    first_box_touches,
    pixel_auroc,
    roc_area,
)

# Why a mask cannot be used, by its key in the figures.
FAULTS = {
    "missing": "is missing",
    "unreadable": "cannot be read",
    "wrong_size": "has another size",
    "empty": "marks nothing",
    "unwatched": "marks only what the model does not watch",
}


class Located(NamedTuple):
    """About the images of a set that have a usable mask."""

    figures: dict[str, tuple[float, Interval]]  # those that could be measured
    masks: dict[str, int]  # how many were used, and how many had each fault
    on_defect: dict[str, bool]  # of each catch, by its path


class _UnusableMask(Exception):
    """Its arguments are a key of FAULTS, and the mask's name with any details."""


@dataclass
class _Tally:
    pixels: PixelHistogram = field(default_factory=PixelHistogram)
    sketches: list[np.ndarray] = field(default_factory=list)
    size: float = 0.0  # in independent images
    on_defect: dict[str, bool] = field(default_factory=dict)
    faults: dict[str, list[str]] = field(default_factory=partial(defaultdict, list))

    def absorb(self, other: "_Tally") -> None:
        self.pixels.counts += other.pixels.counts
        self.sketches += other.sketches
        self.size += other.size
        self.on_defect |= other.on_defect
        for fault, details in other.faults.items():
            self.faults[fault] += details


def locate(
    detector: Detector, known: JudgedSet, unknown: dict[str, JudgedSet], *, progress: bool = False
) -> Iterator[tuple[str | None, Located]]:
    """Each unknown set that has masks by its name, then all of those together as None.

    As in MVTec AD, the pixels of the known images count as good ones. The images are judged a
    second time, once it is settled which count, so that no heat map has to be kept.
    """
    masked = {
        name: judged for name, judged in unknown.items() if find_mask(Path(judged.images[0].path))
    }
    if not masked:
        return
    if detector.variant.scorer.patches is None:
        message = "The masks are not used: this model gives no heat maps. Fit it again for them."
        warnings.warn(message, HodWarning, stacklevel=2)
        return
    good, everything = _tally(detector, known, False, progress), _Tally()
    for name, judged in masked.items():
        tally = _tally(detector, judged, True, progress)
        for fault, details in tally.faults.items():
            warnings.warn(
                f"Left out of the pixel and box figures of {name}: {len(details)} of "
                f"{len(judged.images)} images, whose mask {FAULTS[fault]}, such as {details[0]}.",
                HodWarning,
                stacklevel=2,
            )
        everything.absorb(tally)
        yield name, _located(good, tally)
    yield None, _located(good, everything)


def defect_of(image: JudgedImage, pixels: Pixels) -> np.ndarray | None:
    """The image's mask, if it has one that fits it."""
    try:
        return _mask(image, pixels.array.shape[:2])
    except _UnusableMask:
        return None


def _tally(detector: Detector, judged: JudgedSet, defective: bool, progress: bool) -> _Tally:
    tally, preprocessing = _Tally(), detector.model.preprocessing
    for image, pixels in read_again(judged.images, "Locating" if progress else None):
        shape = pixels.array.shape[:2]
        region, watched = _field_of_view(preprocessing, shape)
        try:
            mask = _mask(image, shape, watched) if defective else np.zeros(shape, bool)
        except _UnusableMask as error:
            tally.faults[error.args[0]].append(error.args[1])
            continue
        heat = np.asarray(detector.predict(pixels).heat)
        tally.sketches.append(tally.pixels.add(heat, mask[region], watched[region]))
        tally.size += judged.independent_images / len(judged.images)
        if defective and image.verdict.is_ood:
            tally.on_defect[image.path] = first_box_touches(image.verdict.boxes, mask & watched)
    return tally


def _field_of_view(
    preprocessing: Preprocessing, shape: tuple[int, ...]
) -> tuple[tuple[slice, slice], np.ndarray]:
    """The model's region in a frame of `shape`, and which of the frame's pixels it watches."""
    left, top, right, bottom = preprocessing.region
    region = span(top, bottom, shape[0]), span(left, right, shape[1])
    watched = np.zeros(shape, bool)
    watched[region] = True
    if preprocessing.ignored is not None:
        size = watched[region].shape[::-1]
        watched[region] = np.asarray(Image.fromarray(~preprocessing.ignored).resize(size))
    return region, watched


def _mask(
    image: JudgedImage, shape: tuple[int, ...], watched: np.ndarray | bool = True
) -> np.ndarray:
    path = find_mask(Path(image.path))
    if not (path and path.is_file()):
        raise _UnusableMask("missing", str(path or image.path))
    try:
        mask = read_mask(path)
    except OutOfMemoryError:
        raise
    except HodError as error:
        raise _UnusableMask("unreadable", str(path)) from error
    if mask.shape != shape:
        sizes = f"{mask.shape[1]} x {mask.shape[0]}, for an image of {shape[1]} x {shape[0]}"
        raise _UnusableMask("wrong_size", f"{path} ({sizes})")
    if not (mask & watched).any():
        raise _UnusableMask("unwatched" if mask.any() else "empty", str(path))
    return mask


def _located(good: _Tally, bad: _Tally) -> Located:
    figures = {}
    if bad.sketches:
        pixels = PixelHistogram(good.pixels, bad.pixels)
        samples = [Evidence(np.array(tally.sketches), tally.size) for tally in (good, bad)]
        for key, share, sketched in (
            ("pixel_auroc", pixel_auroc(pixels), partial(_sketched, 1, 1.0)),
            ("aupro", aupro(pixels), partial(_sketched, 2, PRO_LIMIT)),
        ):
            figures[key] = share, bootstrap(share, sketched, samples)
    if touches := list(bad.on_defect.values()):
        share, size = float(np.mean(touches)), len(touches) * bad.size / len(bad.sketches)
        figures["box_on_defect"] = share, wilson(share, size)
    faults = {fault: len(bad.faults.get(fault, ())) for fault in FAULTS}
    return Located(figures, {"used": len(bad.sketches)} | faults, bad.on_defect)


def _sketched(row: int, limit: float, good: np.ndarray, bad: np.ndarray) -> float:
    counts = good.sum(0, float) + bad.sum(0, float)
    return roc_area(counts[0], counts[row], limit)
