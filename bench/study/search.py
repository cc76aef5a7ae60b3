"""The search for a temperature and a learning rate: a climb on a grid that has no bounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from study.methods import Setting

Point = tuple[int, int]  # powers of 3 on the first guesses at the temperature and learning rate

_FIRST_TRIALS, _FURTHER_TRIALS = 5, 3  # a point and its neighbours; a neighbour's other neighbours
_TEMPERATURE_GUESS = 12.0  # over the root of the dimension: small spaces need soft losses


def setting_at(dim: int, point: Sequence[float]) -> Setting:
    temperature = _TEMPERATURE_GUESS / math.sqrt(dim) * 3.0 ** point[0]
    return Setting(dim, round(float(temperature), 4), round(float(3.0 ** point[1]), 4))


@dataclass
class Search:
    """The validation AUROC of each point tried, for one method in `dim` dimensions."""

    dim: int
    areas: dict[Point, float] = field(default_factory=dict)

    @property
    def best(self) -> Point:
        return max(self.areas, key=self.areas.__getitem__, default=(0, 0))

    @property
    def on_edge(self) -> bool:
        """Whether the best point has a neighbour that was not tried."""
        return math.dist(self.next_points()[0], self.best) <= 1

    def next_points(self) -> list[Point]:
        """The untried points nearest the best."""
        (x, y), reach = self.best, len(self.areas) + 1
        around = product(range(x - reach, x + reach + 1), range(y - reach, y + reach + 1))
        untried = [point for point in around if point not in self.areas]
        untried.sort(key=lambda point: math.dist(point, (x, y)))
        return untried[: _FURTHER_TRIALS if self.areas else _FIRST_TRIALS]


def chosen(searches: Sequence[Search], dim: int) -> Setting:
    """Between two searched dimensions, a setting between theirs. `searches` ascend in dimension."""
    known = np.log([search.dim for search in searches])
    axes = zip(*(search.best for search in searches), strict=True)
    return setting_at(dim, [float(np.interp(np.log(dim), known, axis)) for axis in axes])
