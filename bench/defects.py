"""Inspection sets in MVTec AD's layout, and the figures of a detector's answers about one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hod_edge.data.folders import labelled_files
from hod_edge.errors import HodError
from hod_edge.evaluation.layout import MASKS, find_mask, read_mask, split
from hod_edge.frames.decode import read_image
from hod_edge.statistics.localisation import PixelHistogram, aupro, first_box_touches, pixel_auroc
from hod_edge.statistics.metrics import auroc, miss_rate

Box = Sequence[float]  # left, top, right, bottom, score


class Answer(NamedTuple):
    """About one image. A detector that sets no threshold leaves out the last two."""

    score: float
    heat: np.ndarray
    flagged: bool | None = None
    boxes: Sequence[Box] = ()


@dataclass(frozen=True)
class InspectionSet:
    name: str
    train: Path
    good: list[Path]
    masks: dict[Path, Path]  # of each defective image

    @classmethod
    def open(cls, folder: Path) -> "InspectionSet":
        good, kinds = split(folder)
        if not kinds:
            raise HodError(f"{good.parent} has no folder of defects.")
        masks = {path: find_mask(path) for kind in kinds for path in image_files(kind)}
        present = {path: mask for path, mask in masks.items() if mask and mask.exists()}
        if missing := [
            mask or folder / MASKS for path, mask in masks.items() if path not in present
        ]:
            raise HodError(f"{missing[0]} does not exist.")
        return cls(folder.name, folder / "train", image_files(good), present)


def inspection_sets(data: Path, names: Sequence[str]) -> list[InspectionSet]:
    """Those with `names`, or else all."""
    found = sorted(train.parent.name for train in (data / "inspection").glob("*/train"))
    if not found:
        raise HodError(f"{data} holds no inspection sets. See docs/inspection.md.")
    if strange := [name for name in names if name not in found]:
        raise HodError(f"There is no set {strange[0]}. Choose from {', '.join(found)}.")
    return [InspectionSet.open(data / "inspection" / name) for name in names or found]


def image_files(folder: Path) -> list[Path]:
    return [folder / name for name, _ in labelled_files(folder)]


def percent(flags: Sequence[object] | np.ndarray) -> float:
    return 100 * float(np.mean(np.asarray(flags, bool)))


def figures(problem: InspectionSet, answer: Callable[[Path], Answer]) -> dict[str, float]:
    """Percentages. Pixels are those of every test image, good ones too, at its mask's size."""
    pixels, good, bad, on_defect = PixelHistogram(), [], [], []
    for path in problem.good:
        good.append(found := answer(path))
        pixels.add(found.heat, np.zeros(read_image(path).shape[:2], bool))
    for path, mask_path in problem.masks.items():
        bad.append(found := answer(path))
        pixels.add(found.heat, mask := read_mask(mask_path))
        if found.flagged:
            on_defect.append(first_box_touches(found.boxes, mask))

    scores = [[found.score for found in answers] for answers in (good, bad)]
    result = {
        "AUROC": 100 * auroc(scores[0], scores[1]),
        "misses": 100 * miss_rate(scores[0], scores[1]),
        "pixel AUROC": 100 * pixel_auroc(pixels),
        "AUPRO": 100 * aupro(pixels),
    }
    if good[0].flagged is not None:
        result["shipped misses"] = percent([not found.flagged for found in bad])
        result["false alarms"] = percent([found.flagged for found in good])
    return result | ({"box on defect": percent(on_defect)} if on_defect else {})
