"""CUDA streams, and CUDA graphs: work that is captured once and then queued by one launch."""

from collections.abc import Callable

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import DTypeLike

from hod_edge.cuda.availability import reason
from hod_edge.cuda.driver import call, release_with
from hod_edge.cuda.memory import Buffer


class CudaStream:
    """Runs beside the program's other streams, its default one included."""

    def __init__(self) -> None:
        self.handle = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        release_with(self, cu.cuStreamDestroy, self.handle)
        self._event = call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        release_with(self, cu.cuEventDestroy, self._event)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Queue a copy between any two addresses of device or pinned memory."""
        call(cu.cuMemcpyAsync, target, source, nbytes, self.handle)

    def zero(self, *buffers: Buffer) -> None:
        for buffer in buffers:
            call(cu.cuMemsetD8Async, buffer.address, 0, buffer.nbytes, self.handle)

    def wait_for(self, other: int) -> None:
        """Start nothing more until the stream `other` has done what it holds now."""
        call(cu.cuEventRecord, self._event, other)
        call(cu.cuStreamWaitEvent, self.handle, self._event, 0)

    def synchronize(self) -> None:
        call(cu.cuStreamSynchronize, self.handle)

    def upload(self, array: np.ndarray, target: Buffer | None = None) -> Buffer:
        """Copy from ordinary memory and wait. For setting up; frames go through pinned memory."""
        array, target = np.ascontiguousarray(array), target or Buffer(array.nbytes)
        if array.size:
            call(cu.cuMemcpyHtoDAsync, target.address, array.ctypes.data, array.nbytes, self.handle)
        self.synchronize()
        return target

    def download(self, source: Buffer, dtype: DTypeLike) -> np.ndarray:
        array = np.empty(source.nbytes, np.uint8)
        if array.size:
            call(cu.cuMemcpyDtoHAsync, array.ctypes.data, source.address, array.size, self.handle)
        self.synchronize()
        return array.view(dtype)


class CudaGraph:
    """Queues on `stream` what `enqueue` does: as one launch, or after a `failure`, step by step.

    `enqueue` must always queue the same work on the same addresses, and keep that memory alive.
    """

    def __init__(self, stream: CudaStream, enqueue: Callable[[], None]) -> None:
        self._stream, self._enqueue, self._graph = stream, enqueue, None
        self.failure = ""
        enqueue()  # TensorRT's first run sets things up, which cannot be captured
        stream.synchronize()
        try:
            self._graph = self._capture()
        except Exception as error:
            self.failure = reason(error)

    def launch(self) -> None:
        if self._graph is None:
            self._enqueue()
        else:
            call(cu.cuGraphLaunch, self._graph, self._stream.handle)

    def _capture(self) -> object:
        # The other modes fail if the program, or its garbage collector, frees memory meanwhile.
        relaxed = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call(cu.cuStreamBeginCapture, self._stream.handle, relaxed)
        try:
            self._enqueue()
        finally:
            recording = call(cu.cuStreamEndCapture, self._stream.handle)
            release_with(self, cu.cuGraphDestroy, recording)
        graph = call(cu.cuGraphInstantiate, recording, 0)
        release_with(self, cu.cuGraphExecDestroy, graph)
        return graph
