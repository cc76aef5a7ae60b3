"""What a detector consists of. Everything here is immutable; updates make new values."""

from dataclasses import dataclass, field, replace

import numpy as np

from hod_edge.frames.appearance import Appearance
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.scoring.outputs import Outputs, Table
from hod_edge.scoring.scorer import Scorer
from hod_edge.statistics.conformal import Calibration

PRECISIONS = ("int8", "fp16", "fp32")  # of an engine; each falls back to the next
FOCUSES = ("frame", "patches")


@dataclass(frozen=True, eq=False)
class Encoded(Table):
    """Images of the user's, known only by their outputs."""

    outputs: Outputs
    labels: np.ndarray  # (n,) str
    names: np.ndarray  # (n,) str, relative to the data that they came from
    hashes: np.ndarray  # (n,) uint64, of the encoder's input

    def condensed(self, scorer: Scorer) -> "Encoded":
        return replace(self, outputs=scorer.condensed(self.outputs))


@dataclass(frozen=True, eq=False)
class HeldOut(Table):
    """Familiar images, each with the score that a model which had not learnt it gave it."""

    images: Encoded
    scores: np.ndarray  # (n,) float32
    weights: np.ndarray  # (n,) float32, as in `Calibration`


@dataclass(frozen=True, eq=False)
class Challenges(Table):
    """Images that the model should flag."""

    outputs: Outputs
    kinds: np.ndarray  # (n,) str: "blank", "foreign" or "altered"

    def condensed(self, scorer: Scorer) -> "Challenges":
        return replace(self, outputs=scorer.condensed(self.outputs))


@dataclass(frozen=True, eq=False)
class Variant:
    """One ONNX graph, with everything that was measured through it."""

    graph: bytes
    scorer: Scorer
    threshold: float
    probes: Outputs  # of `probe_images`, to check an engine against
    held_out: HeldOut
    challenges: Challenges
    stray_share: float = 0.0  # as in `Calibration`
    # The scores of held-out images in other light, shaken, noisy or compressed.
    nuisance: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    appearance: Appearance | None = None  # of the training images, for an alarm's reason

    def flags(self, outputs: Outputs) -> np.ndarray:
        return self.scorer.score(outputs) > self.threshold

    def catch(self) -> dict[str, float]:
        """For each kind of challenge, the share that is flagged."""
        kinds, flagged = self.challenges.kinds, self.flags(self.challenges.outputs)
        return {
            kind: float(flagged[kinds == kind].mean()) for kind in dict.fromkeys(kinds.tolist())
        }


@dataclass(frozen=True)
class Settings:
    """What the fit was asked for, beyond what the scorer and the preprocessing hold."""

    method: str  # "default", or "hod" for the paper's head without a novelty coordinate
    backbone: str
    false_alarm_rate: float
    bank_size: int  # the most bytes that a search may read
    seed: int
    demo: bool
    focus: str = "frame"  # or "patches": the evidence that sets the threshold
    fixed_light: bool = False  # whether a change of light is to be flagged


@dataclass(frozen=True, eq=False)
class Model:
    settings: Settings
    preprocessing: Preprocessing
    variants: dict[str, Variant]  # always "fp32", from which FP16 is derived; perhaps "int8"
    trained_on: np.ndarray  # uint64 hashes of the images that calibration must skip
    strays: tuple[str, ...] = ()  # names of the images that the last change left out
    last_change: str = "fit"  # the command that made this model from the one before
    precision: str | None = None  # the lowest that the user wants an engine in
    refused: dict[str, str] = field(default_factory=dict)  # precisions, and why
    threshold_by_hand: bool = False

    @property
    def fp32(self) -> Variant:
        return self.variants["fp32"]

    @property
    def dim(self) -> int:
        return self.fp32.scorer.bank.tangents.shape[1]

    @property
    def classes(self) -> list[str]:
        return np.unique(self.fp32.scorer.bank.labels).tolist()

    @property
    def graphs(self) -> dict[str, bytes]:
        return {name: variant.graph for name, variant in self.variants.items()}

    def calibration(self, variant: str = "fp32") -> Calibration:
        own, rate = self.variants[variant], self.settings.false_alarm_rate
        scores, weights = own.held_out.scores, own.held_out.weights
        return Calibration(own.threshold, rate, scores, weights, own.stray_share)
