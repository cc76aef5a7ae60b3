"""Filling in the report's template."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from hod_edge import geometry
from hod_edge.atomic import replacing
from hod_edge.data.sources import Source
from hod_edge.detector.detector import Detector
from hod_edge.evaluation.compare import compare
from hod_edge.evaluation.report import plots
from hod_edge.evaluation.report.pictures import Shown, find_references, show
from hod_edge.evaluation.sets import Judged
from hod_edge.model.summary import summarise
from hod_edge.search.selection import spread

_WORST, _PLOTTED = 8, 400  # images of each set


def write_report(
    path: Path,
    detector: Detector,
    known: Judged,
    unknown: dict[str, Judged],
    references: Sequence[Source] = (),
) -> None:
    """A model holds no pixels, so its references are pictured only if found in `references`."""
    sets, threshold = [known, *unknown.values()], detector.threshold
    worst = [_worst(judged, threshold, familiar=judged is known) for judged in sets]
    shown = [
        show(detector, judged, np.union1d(indices, spread(len(judged.images), _PLOTTED)))
        for judged, indices in zip(sets, worst, strict=True)
    ]
    cases = [
        [_case(detector, judged, own, index, known, shown[0]) for index in indices]
        for judged, own, indices in zip(sets, shown, worst, strict=True)
    ]
    names = (case["verdict"].neighbours[0].name for group in cases for case in group)
    bank = detector.variant.scorer.bank.tangents
    bank = bank[spread(len(bank), _PLOTTED)]
    scores, curvature = [judged.scores for judged in sets], detector.variant.scorer.curvature

    page = _template().render(
        name=detector.path.name,
        device=detector.device,
        model=summarise(detector.model),
        figures=compare(detector, known, unknown),
        colours=plots.colours(len(sets)),
        bank_colour=plots.BANK,
        histograms=plots.histograms(scores, threshold),
        roc=plots.roc(scores, threshold),
        trade_off=plots.trade_off(scores, threshold),
        disk=plots.disk(bank, [own.tangents for own in shown], curvature),
        cases=cases,
        references=find_references(detector, references, names),
    )
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _worst(judged: Judged, threshold: float, familiar: bool) -> np.ndarray:
    """The indices of the images judged wrongly, the farthest from the threshold first."""
    scores = judged.scores
    wrong = np.flatnonzero((scores > threshold) == familiar)
    return wrong[np.argsort(-np.abs(scores[wrong] - threshold), kind="stable")[:_WORST]]


def _case(
    detector: Detector, judged: Judged, own: Shown, index: int, known: Judged, others: Shown
) -> dict[str, Any]:
    """With the nearest accepted known image, to stand in for a reference without a picture."""
    place, curvature = int(own.indices.searchsorted(index)), detector.variant.scorer.curvature
    distances = geometry.distance(own.tangents[place], others.tangents, curvature)
    distances[known.scores[others.indices] > detector.threshold] = np.inf
    nearest = int(distances.argmin())
    stand_in = {
        "name": known.images[others.indices[nearest]].name,
        "picture": others.thumbnails[nearest],
    }
    return {
        "name": judged.images[index].name,
        "picture": own.thumbnails[place],
        "verdict": judged.images[index].verdict,
        "stand_in": stand_in if np.isfinite(distances[nearest]) else None,
    }


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    environment.filters["percent"] = lambda share: "-" if share is None else f"{share:.1%}"
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
