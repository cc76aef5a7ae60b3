"""What "auto", "cpu" and "cuda" mean, decided without importing anything that CUDA needs."""

import ctypes
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import TypeVar

from hod_edge.errors import HodError, HodWarning

_STUB_LIBRARY, _NO_DEVICE = 34, 100
_Opened = TypeVar("_Opened")


def gpu_present() -> bool:
    """Whether there is an NVIDIA driver with a GPU behind it, in working order or not."""
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) not in (_STUB_LIBRARY, _NO_DEVICE)
    except OSError:
        return False


def require_gpu() -> None:
    """Raise unless the rest of this package can be imported and has a GPU to talk to."""
    if not gpu_present():
        raise HodError("There is no NVIDIA driver, or it shows no CUDA device.")
    try:
        import_module("cuda.bindings.driver")
    except ImportError as error:
        raise HodError('CUDA needs the cuda extra: pip install -e ".[cuda]".') from error


def open_on_gpu(device: str, open_it: Callable[[], _Opened]) -> _Opened | None:
    """`open_it()` if `device` comes to CUDA, or None if the CPU is to do the work."""
    if device not in ("auto", "cpu", "cuda"):
        raise HodError(f'device is {device!r}. Pass "auto", "cpu" or "cuda".')
    if device == "cpu" or (device == "auto" and not gpu_present()):
        return None
    try:
        require_gpu()
        return open_it()
    except HodError as error:
        advice = 'See `hod-edge doctor`, or pass device="cpu".'
        if device == "cuda":
            raise HodError(f"Cannot run on CUDA. {error} {advice}") from error
        warnings.warn(
            f"There is a GPU, but this runs on the CPU. {error} {advice}", HodWarning, stacklevel=4
        )
        return None
