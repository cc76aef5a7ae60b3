"""Frames that already lie in GPU memory, described without importing anything that CUDA needs."""

import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import as_strided

from hod_edge.errors import HodError

_DEFAULT_STREAM = 1  # CUDA's legacy one, as the array interface numbers it


class CudaArray(Protocol):
    """A PyCUDA, CuPy, torch or Numba array, among others."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


class DeviceArray:
    """Where an array lies and which stream writes it. Slices like NumPy, and reads nothing."""

    def __init__(self, layout: np.ndarray, stream: int, owner: object) -> None:
        self._layout = layout  # over a device address: NumPy may do its sums, but never look
        self.stream, self._owner = stream, owner
        self.address, self.strides = layout.ctypes.data, layout.strides
        self.shape, self.ndim, self.size = layout.shape, layout.ndim, layout.size
        self.dtype, self.itemsize = layout.dtype, layout.itemsize

    def __getitem__(self, index: Any) -> "DeviceArray":
        view = self._layout[(*np.index_exp[index], ...)]  # the dots make even one sample a view
        return DeviceArray(view, self.stream, self._owner)

    def __iter__(self) -> Iterator["DeviceArray"]:
        return (self[row] for row in range(self.shape[0]))


def strided(array: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    """Another view from the same first element, of a NumPy array or a DeviceArray."""
    if isinstance(array, DeviceArray):
        return DeviceArray(as_strided(array._layout, shape, strides), array.stream, array._owner)
    return as_strided(array, shape, strides)


def device_array(frame: object) -> DeviceArray | None:
    """`frame` as a DeviceArray, if it has a `__cuda_array_interface__`."""
    if isinstance(frame, DeviceArray):
        return frame
    try:
        if (interface := getattr(frame, "__cuda_array_interface__", None)) is None:
            return None
        fields = {key: interface.get(key) for key in ("shape", "strides", "typestr")}
        # Empty arrays have the address 0, which NumPy would take as a request for a buffer.
        fields |= {"data": (interface["data"][0] or 16, True), "version": 3}
        layout = np.asarray(SimpleNamespace(__array_interface__=fields))
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise HodError(f"The frame's __cuda_array_interface__ is unusable: {error}") from error
    array = DeviceArray(layout, _stream(frame, interface), frame)
    plain = layout.dtype.isnative and layout.flags.aligned and interface.get("mask") is None
    del layout  # a debugger that printed this frame's variables would read the address
    if not plain:
        raise HodError("A frame on the GPU must be aligned, in native byte order and unmasked.")
    return array


def _stream(frame: object, interface: dict[str, Any]) -> int:
    """torch and PyCUDA never name their stream, even while it is still writing."""
    if (torch := sys.modules.get("torch")) and isinstance(frame, torch.Tensor):
        return int(torch.cuda.current_stream(frame.device).cuda_stream) or _DEFAULT_STREAM
    return int(interface.get("stream") or _DEFAULT_STREAM)
