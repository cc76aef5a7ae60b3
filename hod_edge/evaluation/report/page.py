"""Filling in the report's template."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from hod_edge import geometry
from hod_edge.atomic import replacing
from hod_edge.data.sources import Source
from hod_edge.detector.detector import Detector
from hod_edge.evaluation.compare import IMAGE_FIGURES, MASK_FIGURES, Evaluation
from hod_edge.evaluation.defects import FAULTS
from hod_edge.evaluation.report import pictures, plots
from hod_edge.evaluation.sets import JudgedImage, JudgedSet
from hod_edge.model.summary import summarise
from hod_edge.search.selection import spread

_WORST, _CATCHES, _PLOTTED = 8, 4, 400  # images of each set


@dataclass
class _Case:
    image: JudgedImage
    picture: bytes
    tangent: np.ndarray
    stand_in: tuple[str, bytes] | None = None  # a name and a picture


def write_report(
    path: Path, detector: Detector, evaluation: Evaluation, references: Sequence[Source] = ()
) -> None:
    """A model holds no pixels, so its references are pictured only if found in `references`."""
    known, scorer, threshold = evaluation.known, detector.variant.scorer, detector.threshold
    sets = [known, *evaluation.unknown.values()]
    errors = [_cases(detector, each, _worst(each, threshold, each is known)) for each in sets]
    catches = [_cases(detector, each, _catches(each, threshold)) for each in sets[1:]]
    plotted = [[each.images[i] for i in spread(len(each.images), _PLOTTED)] for each in sets]
    tangents = [pictures.tangents(detector, images) for images in plotted]
    cases = [case for group in errors + catches for case in group]
    _add_stand_ins(detector, cases, plotted[0], tangents[0])
    names = (case.image.verdict.neighbours[0].name for case in cases)
    bank = scorer.bank.tangents[spread(len(scorer.bank), _PLOTTED)]
    scores = [each.scores for each in sets]

    page = _template().render(
        name=detector.path.name,
        device=detector.device,
        model=summarise(detector.model),
        figures=evaluation.figures,
        on_defect=evaluation.on_defect,
        image_figures=IMAGE_FIGURES,
        mask_figures=MASK_FIGURES,
        faults=FAULTS,
        colours=plots.colours(len(sets)),
        bank_colour=plots.BANK,
        histograms=plots.histograms(scores, threshold),
        roc=plots.roc(scores, threshold) if catches else None,
        trade_off=plots.trade_off(scores, threshold) if catches else None,
        disk=plots.disk(bank, tangents, scorer.curvature),
        errors=errors,
        catches=catches,
        references=pictures.find_references(detector, references, names),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _worst(judged: JudgedSet, threshold: float, familiar: bool) -> np.ndarray:
    """The indices of the images judged wrongly, the farthest from the threshold first."""
    scores = judged.scores
    wrong = np.flatnonzero((scores > threshold) == familiar)
    return wrong[np.argsort(-np.abs(scores[wrong] - threshold), kind="stable")[:_WORST]]


def _catches(judged: JudgedSet, threshold: float) -> np.ndarray:
    """Evenly from the clearest to the narrowest, since the clearest alone would flatter."""
    scores = judged.scores
    caught = np.argsort(-scores, kind="stable")[: (scores > threshold).sum()]
    return caught[np.linspace(0, len(caught) - 1, min(len(caught), _CATCHES)).round().astype(int)]


def _cases(detector: Detector, judged: JudgedSet, indices: np.ndarray) -> list[_Case]:
    images = [judged.images[index] for index in np.sort(indices)]  # a video is read only forwards
    drawn, tangents = pictures.marked(detector, images), pictures.tangents(detector, images)
    cases = [_Case(*parts) for parts in zip(images, drawn, tangents, strict=True)]
    return [cases[rank] for rank in indices.argsort().argsort()]


def _add_stand_ins(
    detector: Detector, cases: list[_Case], known: list[JudgedImage], tangents: np.ndarray
) -> None:
    """The nearest accepted known image stands in for a reference that has no picture."""
    accepted = np.flatnonzero([not image.verdict.is_ood for image in known])
    if not len(accepted):
        return
    curvature = detector.variant.scorer.curvature
    nearest = [
        accepted[geometry.distance(case.tangent, tangents[accepted], curvature).argmin()]
        for case in cases
    ]
    rows = sorted(set(nearest))
    drawn = dict(zip(rows, pictures.plain(detector, [known[row] for row in rows]), strict=True))
    for case, row in zip(cases, nearest, strict=True):
        case.stand_in = known[row].name, drawn[row]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.filters["percent"] = lambda share: "-" if share is None else f"{share:.1%}"
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
