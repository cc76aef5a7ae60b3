"""Everything that can be asked of a fit."""

from dataclasses import dataclass, field, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from hod_edge.cuda.availability import DEVICES
from hod_edge.data.sources import Data
from hod_edge.errors import HodError
from hod_edge.frames.mask import Mask
from hod_edge.frames.pixels import WHOLE_FRAME, Region, check_region
from hod_edge.model.checks import MAX_INPUT_SIZE
from hod_edge.model.model import FOCUSES
from hod_edge.search.index import rows_within
from hod_edge.statistics.conformal import images_needed

METHODS = ("default", "hod")
MAX_BANK_SIZE = 1 << 28
FEWEST_TO_TUNE = 100  # images: of fewer, none can be spared


@dataclass(frozen=True)
class Effort:
    """A backbone and input size to use unless told otherwise, and how much work to put in.

    Steps are those for a thousand training images of this size.
    """

    backbone: str
    input_size: int
    most_images: int  # to train on
    most_decoys: int
    tuning_steps: int
    head_steps: int
    patch_dim: int = 16
    patch_bank_size: int = 80_000  # bytes


def growth(images: int) -> float:
    """The factor on an effort's steps."""
    return (images / 1000) ** 0.5


EFFORTS = {
    "fast": Effort("mobilenetv4_conv_small.e2400_r224_in1k", 128, 2_000, 1_000, 0, 200),
    "default": Effort("mobilenetv4_conv_small.e2400_r224_in1k", 160, 10_000, 4_000, 180, 200),
    "best": Effort("vit_small_patch14_dinov2.lvd142m", 126, 10_000, 2_000, 120, 200),
}
# Where patches lead, the backbone stays frozen and is cut after its middle stages.
PATCH_EFFORTS = {
    "fast": Effort("mobilenetv3_large_100.ra_in1k", 192, 400, 250, 0, 100, 64, 430_000),
    "default": Effort("mobilenetv3_large_100.ra_in1k", 256, 750, 350, 0, 100, 64, 920_000),
    "best": Effort("mobilenetv3_large_100.ra_in1k", 384, 750, 350, 0, 100, 64, 920_000),
}
PAPER: dict[str, Any] = {
    "method": "hod",
    "backbone": "resnet18",
    "input_size": 32,
    "bank_size": MAX_BANK_SIZE,
    "steps": 20_000,
}
_PAPER_ONLY = ("alpha", "sigma", "start", "checkpoint")
_OPTIONAL_LIMITS = {
    "input_size": (32, MAX_INPUT_SIZE),
    "patch_dim": (2, 64),
    "patch_bank_size": (20_000, 1 << 24),
    "steps": (1, 10**7),
}


@dataclass(frozen=True)
class FitOptions:
    """The keyword arguments of `hod_edge.fit`, checked before any work is done. Make with `of`."""

    dim: int = 16
    false_alarm_rate: float = 0.05
    effort: str = "default"
    method: str = "default"
    # These five come from the data and the effort unless they are given: see design.py.
    focus: str | None = None
    backbone: str | None = None
    input_size: int | None = None
    patch_dim: int | None = None
    patch_bank_size: int | None = None
    retrain: bool | None = None  # by whether the backbone confuses the classes
    fixed_light: bool = False
    unknown: Data | None = None
    region: Region = WHOLE_FRAME
    ignore: Mask | None = field(default=None, compare=False)
    bank_size: int = 128_000
    k: int | None = None  # 5, or with the hod method the best on `unknown`
    seed: int = 0
    device: str = "auto"
    force: bool = False
    steps: int | None = None  # by the effort and the number of images
    preset: str | None = None
    alpha: float | None = None
    sigma: float | None = None
    start: int | None = None
    checkpoint: Path | None = None

    @classmethod
    def of(cls, **asked: Any) -> "FitOptions":
        """What is left out, or None, comes from the preset or the defaults."""
        if strange := asked.keys() - {option.name for option in fields(cls)}:
            raise HodError(f"fit has no option {', '.join(sorted(strange))}. See docs/fitting.md.")
        asked = {name: value for name, value in asked.items() if value is not None}
        return cls(**(PAPER if "preset" in asked else {}) | asked)

    def __post_init__(self) -> None:
        _check_choice("effort", self.effort, tuple(EFFORTS))
        _check_choice("method", self.method, METHODS)
        _check_choice("device", self.device, DEVICES)
        if self.focus is not None:
            _check_choice("focus", self.focus, FOCUSES)
            if self.method == "hod":
                _check_choice("With the hod method, focus", self.focus, ("frame",))
        if self.preset is not None:
            _check_choice("preset", self.preset, ("paper",))
            _check_choice("With the paper preset, method", self.method, ("hod",))
        elif stray := [name for name in _PAPER_ONLY if getattr(self, name) is not None]:
            raise HodError(f"{stray[0]} belongs to training from scratch. Add the paper preset.")
        _check_whole("dim", self.dim, 2, 128 if self.preset else 64)
        for name, limits in _OPTIONAL_LIMITS.items():
            if (value := getattr(self, name)) is not None:
                _check_whole(name, value, *limits)
        _check_whole("bank_size", self.bank_size, 1, MAX_BANK_SIZE)
        _check_whole("k", self.neighbours, 1, 1000)
        _check_whole("seed", self.seed, 0, 2**32 - 1)
        check_region(self.region)
        images_needed(self.false_alarm_rate)
        if (rows := rows_within(self.bank_size, self.dim)) < self.neighbours:
            raise HodError(
                f"k = {self.neighbours} is above the bank's size: {self.bank_size} bytes hold "
                f"{rows} rows. Lower k or raise the bank size."
            )

    @property
    def chooses_k(self) -> bool:
        return self.method == "hod" and self.unknown is not None and self.k is None

    @property
    def is_standard(self) -> bool:
        """Whether the detector is the one that its effort stands for, whatever it is to look at."""
        names = ("effort", "focus", "retrain", "fixed_light", "unknown", "region", "seed", "device")
        free = {name: getattr(self, name) for name in names}
        return replace(self, k=self.neighbours) == self.of(k=5, **free)

    @property
    def neighbours(self) -> int:
        return 5 if self.k is None else self.k


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise HodError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def _check_whole(name: str, value: object, low: int, high: int) -> None:
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        raise HodError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")
