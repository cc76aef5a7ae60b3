"""Everything that can be asked of a fit."""

from dataclasses import dataclass
from numbers import Integral

from hod_edge.errors import HodError
from hod_edge.images.frames import WHOLE_FRAME, Region, check_region
from hod_edge.model.checks import MAX_INPUT_SIZE
from hod_edge.search.index import rows_within
from hod_edge.statistics.conformal import images_needed

METHODS = ("default", "hod")


@dataclass(frozen=True)
class FitOptions:
    """The keyword arguments of `hod_edge.fit`, checked before any work is done."""

    dim: int = 16
    false_alarm_rate: float = 0.05
    method: str = "default"
    backbone: str = "mobilenetv3_large_100.ra_in1k"
    input_size: int = 128
    region: Region = WHOLE_FRAME
    bank_size: int = 128_000
    k: int = 5
    seed: int = 0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise HodError(f"method is one of {', '.join(METHODS)}, not {self.method!r}.")
        _check_whole("dim", self.dim, 2, 64)
        _check_whole("input_size", self.input_size, 32, MAX_INPUT_SIZE)
        _check_whole("bank_size", self.bank_size, 1, 1 << 28)
        _check_whole("k", self.k, 1, 1000)
        _check_whole("seed", self.seed, 0, 2**32 - 1)
        check_region(self.region)
        images_needed(self.false_alarm_rate)
        if (rows := rows_within(self.bank_size, self.dim)) < self.k:
            raise HodError(
                f"k = {self.k} is above the bank's size: {self.bank_size} bytes hold {rows} rows. "
                "Lower k or raise the bank size."
            )


def _check_whole(name: str, value: object, low: int, high: int) -> None:
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        raise HodError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")
