"""One model on one back end, and the way from its scores to a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hod_edge.backends.backend import Backend
from hod_edge.data.labels import UNKNOWN
from hod_edge.detector.boxes import find_boxes
from hod_edge.detector.hints import InputHints
from hod_edge.detector.reasons import find_reason
from hod_edge.detector.verdict import Neighbour, Verdict, majority_label
from hod_edge.frames.pixels import Pixels
from hod_edge.model.model import Variant
from hod_edge.scoring.scorer import Judged
from hod_edge.statistics.conformal import Calibration


@dataclass(frozen=True)
class Snapshot:
    """All that a verdict depends on. Each call takes one, and a reload swaps it atomically."""

    backend: Backend
    variant: Variant
    calibration: Calibration
    hints: InputHints

    @classmethod
    def of(cls, backend: Backend, hints: InputHints | None = None) -> "Snapshot":
        model, name = backend.model, backend.variant
        hints = hints or InputHints(model.preprocessing)
        return cls(backend, model.variants[name], model.calibration(name), hints)

    def judge(self, frames: Sequence[Pixels]) -> Judged:
        return self.backend.judge(list(map(self.backend.model.preprocessing.view, frames)))

    def flags(self, frame: Pixels) -> bool:
        return float(self.judge([frame]).scores[0]) > self.variant.threshold

    def verdict(self, frame: Pixels, judged: Judged, row: int) -> Verdict:
        bank, threshold = self.variant.scorer.bank, self.variant.threshold
        score, (distances, rows) = float(judged.scores[row]), (a[row] for a in judged.nearest)
        labels, names = bank.labels[rows].tolist(), bank.names[rows].tolist()
        neighbours = tuple(map(Neighbour, labels, names, distances.tolist()))
        heat, is_ood = None if judged.heat is None else judged.heat[row], score > threshold
        verdict = Verdict(
            is_ood=is_ood,
            score=score,
            p_value=float(self.calibration.p_values(judged.scores[row])),
            label=UNKNOWN if is_ood else majority_label(neighbours),
            neighbours=neighbours,
            threshold=threshold,
            heat=heat,
        )
        if heat is None or not is_ood:
            return verdict
        model, image = self.backend.model, None if judged.images is None else judged.images[row]
        return replace(
            verdict,
            boxes=find_boxes(heat, threshold, model.preprocessing.region, frame.array.shape[:2]),
            reason=find_reason(frame, model, verdict, image),
        )
