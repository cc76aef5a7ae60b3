"""The host's side of resize.cu: bringing a frame within its reach, and launching it."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from hod_edge.cuda.availability import UsageError
from hod_edge.cuda.driver import call, gpu, in_context
from hod_edge.cuda.kernel import fields, load_kernel
from hod_edge.cuda.memory import Buffer, Pinned
from hod_edge.cuda.stream import CudaStream
from hod_edge.frames.device import DeviceArray
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.resize import Shape
from hod_edge.frames.yuv_array import YuvArray

_THREADS = 128
_PINNED_BYTES, _ALIGNMENT = 32 << 20, 256
_WHEREABOUTS = [
    getattr(cu.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
    for name in ("MEMORY_TYPE", "CONTEXT", "DEVICE_ORDINAL")
]


class _Subsampling(ctypes.Structure):
    _fields_ = (*fields(ctypes.c_longlong, "u_step v_step"), *fields(ctypes.c_int, "phase shift"))


class _ChromaPlanes(ctypes.Structure):
    _fields_ = (
        *fields(ctypes.c_void_p, "u v"),
        *fields(_Subsampling, "down across"),
        ("matrix", ctypes.c_short * 6),
    )


class _Picture(ctypes.Structure):
    _fields_ = (
        *fields(ctypes.c_void_p, "red ignored"),
        *fields(ctypes.c_longlong, "row_step pixel_step channel_step"),
        *fields(ctypes.c_int, "height width sample_bytes black white"),
        ("chroma", _ChromaPlanes),
    )


class _Resize(ctypes.Structure):
    _fields_ = (*fields(ctypes.c_void_p, "picture out"), *fields(ctypes.c_int, "height width"))


class Staging:
    """The memory that frames pass through: one frame's on the device, and pinned memory for those
    in flight, up to 32 MB or one frame.
    """

    def __init__(self, stream: CudaStream) -> None:
        self._stream, self._host, self._device, self._used = stream, Pinned(0), Buffer(0), 0

    def upload(self, target: int, source: int, nbytes: int) -> None:
        """Queue a copy from ordinary memory, which is free again at once."""
        if (wanted := self._used + nbytes) > self._host.nbytes:
            self.drain()
            # With room for the frame's description, which follows it.
            wanted = max(min(wanted, _PINNED_BYTES), nbytes) + 2 * _ALIGNMENT
            if wanted > self._host.nbytes:
                self._host = Pinned(wanted)
        pinned = self._host.address + self._used
        self._used += nbytes + -nbytes % _ALIGNMENT
        ctypes.memmove(pinned, source, nbytes)
        self._stream.copy(target, pinned, nbytes)

    def device(self, nbytes: int) -> int:
        """The stream's order keeps each frame's copy behind the resize of the one before."""
        if self._device.nbytes < nbytes:
            self.drain()
            self._device = Buffer(nbytes)
        return self._device.address

    def drain(self) -> None:
        """Wait for all that is queued."""
        self._stream.synchronize()
        self._used = 0


class CudaResize:
    """Stretches the frame last loaded into `out`, as uint8 RGB (*shape, 3).

    Pixels that are `ignored`, a bool array of `shape`, become black.
    """

    def __init__(
        self, stream: CudaStream, shape: Shape, out: Buffer, ignored: np.ndarray | None = None
    ) -> None:
        self._stream, self._out, self.staging = stream, out, Staging(stream)
        self._kernel = load_kernel("native/resize/resize.cu")
        self._picture = Buffer(ctypes.sizeof(_Picture))
        self._job = _Resize(self._picture.address, out.address, *shape)
        self._ignored = None if ignored is None else stream.upload(ignored)

    @contextmanager
    def unmasked(self) -> Iterator[None]:
        """Nothing is ignored in the frames that are loaded meanwhile."""
        ignored, self._ignored = self._ignored, None
        try:
            yield
        finally:
            self._ignored = ignored

    def load(self, frame: Pixels) -> None:
        array = frame.array
        if isinstance(array, YuvArray):
            picture = _yuv_picture(array, self._bring(array.planes))
        else:
            # Views are sent as they lie, gaps and all, unless they are mostly gaps.
            if isinstance(array, np.ndarray) and (
                _extent(array)[1] > 2 * array.nbytes or not array.flags.aligned
            ):
                array = array.copy()
            picture = _rgb_picture(array, self._bring([array])[0], frame.bgr)
        picture.height, picture.width, _ = array.shape
        picture.sample_bytes, (picture.black, picture.white) = array.itemsize, frame.levels
        picture.ignored = self._ignored.address if self._ignored else 0
        self.staging.upload(self._picture.address, ctypes.addressof(picture), self._picture.nbytes)

    def enqueue(self) -> None:
        self._kernel.launch(self._stream, -(-self._out.nbytes // _THREADS), _THREADS, self._job)

    def _bring(self, arrays: Sequence[Any]) -> list[int]:
        """For each array, the address at which a kernel can read its first element."""
        # A kernel may not read another context's memory, such as pycuda.autoinit's. A copy may.
        ours = [isinstance(a, DeviceArray) and _await(a, self._stream) for a in arrays]
        if all(ours):
            return [array.address for array in arrays]
        extents = list(map(_extent, arrays))
        *starts, total = accumulate((nbytes for _, nbytes in extents), initial=0)
        device, addresses = self.staging.device(total), []
        for array, start, (before, nbytes) in zip(arrays, starts, extents, strict=True):
            if isinstance(array, DeviceArray):
                self._stream.copy(device + start, array.address - before, nbytes)
            else:
                self.staging.upload(device + start, array.ctypes.data - before, nbytes)
            addresses.append(device + start + before)
        return addresses


def _rgb_picture(array: np.ndarray | DeviceArray, red: int, bgr: bool) -> _Picture:
    row_step, pixel_step, channel_step = array.strides
    if array.shape[2] == 1:
        channel_step = 0
    elif bgr:
        red, channel_step = red + 2 * channel_step, -channel_step
    return _Picture(red, 0, row_step, pixel_step, channel_step)


def _yuv_picture(array: YuvArray, planes: list[int]) -> _Picture:
    """Each stored axis moves the three addresses to the first pixel shown, and gives its steps."""
    samples = array.layout.samples
    y, u, v = (planes[plane] + first for plane, first, _ in samples)
    down = array.rows, array.layout.row_shift, [array.planes[p].strides[0] for p, _, _ in samples]
    across = array.columns, 1, [step for _, _, step in samples]
    steps, axes = [], []
    for shown, shift, (y_step, u_step, v_step) in (
        (across, down) if array.transposed else (down, across)
    ):
        first, direction = shown[0], shown.step
        y, u, v = y + first * y_step, u + (first >> shift) * u_step, v + (first >> shift) * v_step
        phase = (first if direction > 0 else ~first) % 2**shift
        steps.append(direction * y_step)
        axes.append(_Subsampling(direction * u_step, direction * v_step, phase, shift))
    return _Picture(y, 0, *steps, chroma=_ChromaPlanes(u, v, *axes, array.matrix))


def to_host(array: DeviceArray) -> np.ndarray:
    """A copy, for the CPU to take over with."""
    before, nbytes = _extent(array)
    with gpu():
        stream, host = CudaStream(), Pinned(nbytes)
        _await(array, stream)
        stream.copy(host.address, array.address - before, nbytes)
        stream.synchronize()
    return np.ndarray(array.shape, array.dtype, host.view(np.uint8), before, array.strides)


def _await(array: DeviceArray, stream: CudaStream) -> bool:
    """Hold `stream` back until the array is written, and say whether it lies in our context."""
    kind, context, ordinal = call(cu.cuPointerGetAttributes, 3, _WHEREABOUTS, array.address)
    # Memory from a stream-ordered pool belongs to a device, but to no context.
    if not kind or (ordinal and not int(context)):
        raise UsageError(
            "The frame is not in this GPU's memory. Keep its array alive, and choose the GPU "
            "with CUDA_VISIBLE_DEVICES."
        )
    if ours := int(context) in (0, int(gpu().context)):
        stream.wait_for(array.stream)
    else:
        with in_context(context):
            call(cu.cuStreamSynchronize, array.stream)
    return ours


def _extent(array: np.ndarray | DeviceArray) -> tuple[int, int]:
    """The bytes from an array's lowest address to its first element, and to its end."""
    reaches = [(count - 1) * step for count, step in zip(array.shape, array.strides, strict=True)]
    return -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + array.itemsize
