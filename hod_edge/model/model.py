"""What a detector consists of. Everything here is immutable; updates make new values."""

from dataclasses import dataclass, fields

import numpy as np

from hod_edge.frames.pixels import Region
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.scoring.novelty import Novelty, tangents
from hod_edge.search.index import LorentzIndex
from hod_edge.statistics.conformal import Calibration


@dataclass(frozen=True)
class Encodings:
    """The graph's outputs for some images, from which their tangents can always be recomputed."""

    head: np.ndarray  # (n, dim - 1) float32, or (n, dim) without a novelty coordinate
    features: np.ndarray  # (n, rank) float32, or (n, 0) without one
    labels: np.ndarray  # (n,) str
    names: np.ndarray  # (n,) str, relative to the data they came from
    hashes: np.ndarray  # (n,) uint64, of the resized pixels

    def __len__(self) -> int:
        return len(self.head)

    def __getitem__(self, rows: np.ndarray | slice) -> "Encodings":
        return Encodings(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: "Encodings") -> "Encodings":
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return Encodings(*map(np.concatenate, pairs))

    def tangents(self, novelty: Novelty | None) -> np.ndarray:
        return tangents(self.head, self.features, novelty)

    def index(
        self, novelty: Novelty | None, curvature: float, threads: int | None = None
    ) -> LorentzIndex:
        """These rows as a bank to search on the CPU."""
        return LorentzIndex(self.tangents(novelty), curvature, "cpu", threads)


@dataclass(frozen=True)
class Variant:
    """One ONNX graph, with everything that was measured through it.

    The graph takes `images`, uint8 RGB (n, size, size, 3), and gives `head` and, if there is a
    novelty coordinate, `features`.
    """

    graph: bytes
    novelty: Novelty | None
    bank: Encodings
    calibration: Encodings
    scores: np.ndarray  # of the calibration rows against this bank, float32
    probes: Encodings  # of `probe_images`, to check an engine against


@dataclass(frozen=True)
class Settings:
    dim: int
    method: str  # "default", or "hod" for the paper's head without a novelty coordinate
    backbone: str
    input_size: int
    region: Region
    curvature: float
    k: int  # a frame's score is the distance to its k-th nearest bank row
    false_alarm_rate: float
    bank_size: int  # the most bytes that the searched bank may take
    seed: int
    demo: bool


@dataclass(frozen=True)
class Model:
    settings: Settings
    variants: dict[str, Variant]  # always "fp32", from which FP16 is derived; perhaps "int8"
    trained_on: np.ndarray  # uint64 hashes of the images that calibration must never use

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(self.settings.input_size, self.settings.region)

    @property
    def classes(self) -> list[str]:
        return np.unique(self.variants["fp32"].bank.labels).tolist()

    @property
    def graphs(self) -> dict[str, bytes]:
        return {name: variant.graph for name, variant in self.variants.items()}

    def calibration(self, variant: str = "fp32") -> Calibration:
        return Calibration(self.variants[variant].scores, self.settings.false_alarm_rate)
