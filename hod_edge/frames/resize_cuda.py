"""The host's side of resize.cu: bringing a frame within its reach, and launching it."""

import ctypes

import numpy as np
from cuda.bindings import driver as cu

from hod_edge.cuda.driver import call, gpu, in_context
from hod_edge.cuda.kernel import fields, load_kernel
from hod_edge.cuda.memory import Buffer, Pinned
from hod_edge.cuda.stream import Stream
from hod_edge.errors import HodError
from hod_edge.frames.device import DeviceArray
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.resize import check_shape

_THREADS = 128
_WHEREABOUTS = [
    getattr(cu.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
    for name in ("MEMORY_TYPE", "CONTEXT", "DEVICE_ORDINAL")
]


class _Picture(ctypes.Structure):
    _fields_ = (
        ("red", ctypes.c_void_p),
        *fields(ctypes.c_longlong, "row_step pixel_step channel_step"),
        *fields(ctypes.c_int, "height width sample_bytes black white"),
    )


class _Resize(ctypes.Structure):
    _fields_ = (("picture", ctypes.c_void_p), ("out", ctypes.c_void_p), ("size", ctypes.c_int))


class Staging:
    """The memory that one frame passes through. It is taken until the stream has caught up."""

    def __init__(self) -> None:
        self.picture = Pinned(ctypes.sizeof(_Picture))
        self._host: Pinned | None = None
        self._device: Buffer | None = None

    def host(self, nbytes: int) -> int:
        if not self._host or self._host.nbytes < nbytes:
            self._host = Pinned(nbytes)
        return self._host.address

    def device(self, nbytes: int) -> int:
        if not self._device or self._device.nbytes < nbytes:
            self._device = Buffer(nbytes)
        return self._device.address


class CudaResize:
    """Stretches the frame last loaded into `out`, as uint8 RGB (size, size, 3)."""

    def __init__(self, stream: Stream, size: int, out: Buffer) -> None:
        self._stream, self._out = stream, out
        self._kernel = load_kernel("native/resize/resize.cu")
        self._picture = Buffer(ctypes.sizeof(_Picture))
        self._job = _Resize(self._picture.address, out.address, size)

    def load(self, frame: Pixels, staging: Staging) -> None:
        array = frame.array
        check_shape(array.shape)
        if isinstance(array, DeviceArray):
            red = self._reach(array, staging)
        else:
            # Views are sent as they lie, gaps and all, unless they are mostly gaps.
            if _extent(array)[1] > 2 * array.nbytes or not array.flags.aligned:
                array = array.copy()
            red = self._upload(array, staging)
        height, width, channels = array.shape
        row_step, pixel_step, channel_step = array.strides
        if channels == 1:
            channel_step = 0
        elif frame.bgr:
            red, channel_step = red + 2 * channel_step, -channel_step
        steps = row_step, pixel_step, channel_step
        picture = _Picture(red, *steps, height, width, array.itemsize, *frame.levels)
        ctypes.memmove(staging.picture.address, ctypes.byref(picture), staging.picture.nbytes)
        self._stream.copy(self._picture.address, staging.picture.address, self._picture.nbytes)

    def enqueue(self) -> None:
        self._kernel.launch(self._stream, -(-self._out.nbytes // _THREADS), _THREADS, self._job)

    def _upload(self, array: np.ndarray, staging: Staging) -> int:
        before, nbytes = _extent(array)
        host, device = staging.host(nbytes), staging.device(nbytes)
        ctypes.memmove(host, array.ctypes.data - before, nbytes)
        self._stream.copy(device, host, nbytes)
        return device + before

    def _reach(self, array: DeviceArray, staging: Staging) -> int:
        kind, context, ordinal = call(cu.cuPointerGetAttributes, 3, _WHEREABOUTS, array.address)
        # Memory from a stream-ordered pool belongs to a device, but to no context.
        if not kind or (ordinal and not int(context)):
            raise HodError(
                "The frame is not in this GPU's memory. Keep its array alive, and choose the GPU "
                "with CUDA_VISIBLE_DEVICES."
            )
        if int(context) in (0, int(gpu().context)):
            self._stream.wait_for(array.stream)
            return array.address
        # A kernel may not read another context's memory, such as pycuda.autoinit's. A copy may.
        with in_context(context):
            call(cu.cuStreamSynchronize, array.stream)
        before, nbytes = _extent(array)
        self._stream.copy(staging.device(nbytes), array.address - before, nbytes)
        return staging.device(nbytes) + before


def _extent(array: np.ndarray | DeviceArray) -> tuple[int, int]:
    """The bytes from an array's lowest address to its first element, and to its end."""
    reaches = [(count - 1) * step for count, step in zip(array.shape, array.strides, strict=True)]
    return -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + array.itemsize
