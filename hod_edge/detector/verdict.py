"""The detector's answer about one frame."""

from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from hod_edge.detector.boxes import Box


@dataclass(frozen=True)
class Neighbour:
    """A reference image in the bank. Its `name` is relative to the data that it came from."""

    label: str
    name: str
    distance: float


@dataclass(frozen=True)
class Verdict:
    """`is_ood` is ``score > threshold``, and `label` is then "unknown".

    `p_value` is the chance that a familiar frame scores at least this high. `neighbours` are the k
    references nearest to the frame as a whole, nearest first.

    `heat` is float32 (rows, columns) over the model's region, on the scale of the score. A flagged
    frame has at least one of `boxes`, and a familiar one has none. Its `reason` is "object",
    "covered", "blurred" or "moved". Format 1 models give none of the three.
    """

    is_ood: bool
    score: float
    p_value: float
    label: str
    neighbours: tuple[Neighbour, ...]
    threshold: float
    heat: np.ndarray | None = field(default=None, compare=False, repr=False)
    boxes: tuple[Box, ...] = ()
    reason: str | None = None

    def as_json(self) -> dict[str, Any]:
        """Plain values, without the heat map."""
        values = asdict(replace(self, heat=None))
        del values["heat"]
        return values | {"boxes": [box._asdict() for box in self.boxes]}


def majority_label(neighbours: tuple[Neighbour, ...]) -> str:
    """The commonest class among `neighbours`; of equals, the nearest."""
    return Counter(neighbour.label for neighbour in neighbours).most_common(1)[0][0]
