"""The detector's answer about one frame."""

from collections import Counter
from dataclasses import dataclass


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
    nearest references, nearest first; the last one's distance is the score.
    """

    is_ood: bool
    score: float
    p_value: float
    label: str
    neighbours: tuple[Neighbour, ...]
    threshold: float


def majority_label(neighbours: tuple[Neighbour, ...]) -> str:
    """The commonest class among `neighbours`; of equals, the nearest."""
    return Counter(neighbour.label for neighbour in neighbours).most_common(1)[0][0]
