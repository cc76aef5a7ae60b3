"""The GPU, its primary context, and the lifetime of what is made in it."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from cuda.bindings import driver as cu

from hod_edge.errors import HodError

_FORKED = (
    "CUDA does not survive fork, and the parent process has started it. Start workers with "
    'multiprocessing\'s "spawn", or open the first detector after forking.'
)


def call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """Call the driver or NVRTC, raise if it fails, and return its result if it has one."""
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:  # how cuda-bindings reports a missing library or function
        raise HodError(f"{function.__name__} is unavailable: {error}") from error
    if status is cu.CUresult.CUDA_ERROR_NOT_INITIALIZED:  # cuInit's own answer in a forked child
        raise HodError(_FORKED)
    if status:
        raise HodError(f"{function.__name__} failed with {status.name}.")
    return results[0] if results else None


@contextmanager
def in_context(context: Any) -> Iterator[None]:
    call(cu.cuCtxPushCurrent, context)
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


class Gpu:
    """The first visible device. Within `with gpu:` a thread may make and use CUDA objects.

    The block leaves the thread's own context, such as PyCUDA's, as it found it.
    """

    def __init__(self) -> None:
        self._process = os.getpid()
        call(cu.cuInit, 0)
        self._device = call(cu.cuDeviceGet, 0)
        self.name: str = call(cu.cuDeviceGetName, 256, self._device).partition(b"\0")[0].decode()
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self.architecture = f"sm_{major}{minor}"
        self.multiprocessors = self.attribute("MULTIPROCESSOR_COUNT")
        self.driver_version = "{}.{}".format(*divmod(call(cu.cuDriverGetVersion) // 10, 100))
        # Shared with TensorRT, torch and CuPy. Never released, so nothing can outlive it at exit.
        self.context = call(cu.cuDevicePrimaryCtxRetain, self._device)

    def attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(cu.cuDeviceGetAttribute, attribute, self._device))

    @property
    def forked(self) -> bool:
        return os.getpid() != self._process

    def __enter__(self) -> "Gpu":
        if self.forked:
            raise HodError(_FORKED)
        call(cu.cuCtxPushCurrent, self.context)
        return self

    def __exit__(self, *_: object) -> None:
        cu.cuCtxPopCurrent()


@cache
def gpu() -> Gpu:
    return Gpu()


_inherited: list[object] = []  # a forked child must not so much as destroy these


def release_with(owner: object, release: Callable[..., object], *handles: object) -> None:
    """Call `release(*handles)` in the context once `owner` is gone, on whichever thread."""

    def finalise() -> None:
        if gpu().forked:
            _inherited.append((release, handles))
        else:
            # A GPU that has failed may refuse, and its failure is reported elsewhere.
            with suppress(HodError), in_context(gpu().context):
                release(*handles)

    # Exit frees everything anyway, and a daemon thread may still be using it.
    weakref.finalize(owner, finalise).atexit = False
