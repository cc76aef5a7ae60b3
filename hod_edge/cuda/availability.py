"""What "auto", "cpu" and "cuda" mean, decided without importing anything that CUDA needs."""

import ctypes
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TypeVar

from hod_edge.errors import HodError, HodWarning

DEVICES = ("auto", "cpu", "cuda")
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_ADVICE = 'See `hod-edge doctor`, or pass device="cpu".'
_Opened = TypeVar("_Opened")


class GpuError(HodError):
    """Work failed on the GPU that the CPU could still do. Its argument is the reason."""

    def __str__(self) -> str:
        return f"Cannot run on CUDA. {self.args[0]} {_ADVICE}"


class UsageError(HodError):
    """The caller's own mistake, met during work on the GPU, and so no reason to leave it."""


def reason(error: Exception) -> str:
    return str(error.args[0]) if isinstance(error, HodError) else f"{error!r}."


@contextmanager
def gpu_errors() -> Iterator[None]:
    """Drivers, bindings and TensorRT fail in many types. All of them leave here as GpuError."""
    try:
        yield
    except (GpuError, UsageError):
        raise
    except Exception as error:
        raise GpuError(reason(error)) from error


def warn_of_fallback(error: GpuError) -> None:
    message = f"There is a GPU, but this runs on the CPU. {reason(error)} {_ADVICE}"
    warnings.warn(message, HodWarning, stacklevel=2)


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
    if device not in DEVICES:
        raise HodError(f'device is {device!r}. Pass "auto", "cpu" or "cuda".')
    if device == "cpu" or (device == "auto" and not gpu_present()):
        return None
    try:
        with gpu_errors():
            require_gpu()
            return open_it()
    except GpuError as error:
        if device == "cuda":
            raise
        warn_of_fallback(error)
        return None
