"""The CPU back end: our resize, onnxruntime, and the model's scorer."""

import ctypes
import os
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hod_edge.backends.sharing import Sharing
from hod_edge.cores import usable_cores
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels
from hod_edge.model.model import Model
from hod_edge.scoring.outputs import Outputs
from hod_edge.scoring.scorer import Judged

_MOST_THREADS = 4  # unless asked: a small network's layers are too short to share further
NOT_FINITE = "The encoder gave a non-finite value, so there is no verdict. Fit the model again."


@dataclass(frozen=True)
class CpuBackend:
    model: Model
    encoder: "CpuEncoder"

    device = "cpu"
    variant = precision = "fp32"
    batch = 1

    def inputs(self, frames: Sequence[Pixels]) -> np.ndarray:
        shape = self.model.preprocessing.shape
        images = np.empty((len(frames), *shape, 3), np.uint8)
        for frame, image in zip(frames, images, strict=True):
            frame.resized(shape, out=image)
        return self.model.preprocessing.paint(images)

    def encode(self, frames: Sequence[Pixels]) -> Outputs:
        return self.encoder(self.inputs(frames))

    def judge(self, frames: Sequence[Pixels]) -> Judged:
        images = self.inputs(frames)
        judged = self.model.fp32.scorer.judge(self.encoder(images), self.encoder.threads)
        return judged._replace(images=images)

    def with_model(self, model: Model) -> "CpuBackend":
        return replace(self, model=model)

    def close(self) -> None:
        self.encoder.release()


class CpuEncoder:
    """An `Encode` that any number of threads may call, and that works on in a forked child.

    Without `threads`, it uses one or several, whichever has lately been quicker.
    """

    def __init__(self, graph: bytes, threads: int | None = None) -> None:
        self._graph, self._most_threads = graph, threads or min(usable_cores(), _MOST_THREADS)
        self._sharing = Sharing() if not threads and self._most_threads > 1 else None
        self._sessions: dict[int, Any] = {}  # by their threads, which a session cannot change
        self._names = [output.name for output in self._open(self.threads).get_outputs()]
        _ENCODERS.add(self)

    @property
    def threads(self) -> int:
        """For the next call."""
        return 1 if self._sharing and not self._sharing.on else self._most_threads

    def __call__(self, images: np.ndarray) -> Outputs:
        session = self._sessions.get(threads := self.threads)
        start = time.perf_counter()
        arrays = (session or self._open(threads)).run(self._names, {"images": images})
        if self._sharing and session and len(images):
            self._sharing.record(threads > 1, (time.perf_counter() - start) / len(images))
        outputs = Outputs.named(**dict(zip(self._names, arrays, strict=True)))
        if not outputs.finite:  # NaN is above no threshold, so it would pass as familiar
            raise HodError(NOT_FINITE)
        return outputs

    def release(self) -> None:
        """Free the sessions' memory and threads. A later call makes a new one."""
        self._sessions = {}

    def _open(self, threads: int) -> Any:
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # in case it was imported before this package
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures arrive as exceptions
        # Workers may spin between the layers of one frame, but not while waiting for the next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            session = onnxruntime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise HodError(f"The model's graph is damaged ({error}). Fit it again.") from error
        self._sessions[threads] = session
        return session


def _abandon_sessions() -> None:
    """A child has none of a session's threads, and freeing the session would wait for them."""
    for encoder in _ENCODERS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(encoder._sessions))
        encoder.release()


_ENCODERS: weakref.WeakSet[CpuEncoder] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)
