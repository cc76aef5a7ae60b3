"""One benchmark's figures as a JSON file, from which all tables and plots are made."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from hod_edge.atomic import replacing
from hod_edge.errors import HodError

Row = Mapping[str, Any]
KINDS = ("near", "far")


@dataclass(frozen=True)
class Results:
    about: Row
    searches: Sequence[Row]
    rows: Sequence[Row]  # one for each line, dimension and seed

    @classmethod
    def read(cls, path: Path) -> "Results":
        try:
            return cls(**json.loads(path.read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise HodError(f"{path} does not hold results of this study.") from error

    def write(self, path: Path) -> None:
        """With a row to a line, so that changes are easy to review."""
        searches, rows = (
            ",\n".join(json.dumps(row, separators=(",", ":")) for row in part)
            for part in (self.searches, self.rows)
        )
        parts = f'"searches": [\n{searches}\n],\n"rows": [\n{rows}\n]'
        with replacing(path) as file:
            file.write(f'{{"about": {json.dumps(self.about)},\n{parts}}}\n'.encode())

    @property
    def lines(self) -> list[str]:
        return list(dict.fromkeys(row["line"] for row in self.rows))

    @property
    def dims(self) -> list[int]:
        return sorted({row["dim"] for row in self.rows})

    def cell(self, line: str, dim: int) -> list[Row]:
        return [row for row in self.rows if (row["line"], row["dim"]) == (line, dim)]

    def by_seed(self, line: str, dim: int, metric: str, kind: str) -> dict[int, float]:
        """Each seed's mean over the near or the far sets."""
        names = self.about["kinds"][kind]
        return {
            row["seed"]: float(np.mean([row[metric][name] for name in names]))
            for row in self.cell(line, dim)
        }

    def summary(self, line: str, dim: int, metric: str, kind: str) -> tuple[float, float]:
        """The mean and the sample standard deviation over seeds."""
        values = list(self.by_seed(line, dim, metric, kind).values())
        return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else 0.0

    def difference(
        self, line: str, rival: str, dim: int, metric: str, kind: str
    ) -> tuple[float, float] | None:
        """`line` less `rival`, paired by seed: the mean, and half of Student's 95% interval."""
        ours, theirs = (self.by_seed(each, dim, metric, kind) for each in (line, rival))
        gaps = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
        if len(gaps) < 2:
            return None
        return float(np.mean(gaps)), float(stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps))
