"""A model's ONNX graph on the CPU."""

from collections.abc import Callable

import numpy as np
import onnxruntime

from hod_edge.cores import usable_cores
from hod_edge.errors import HodError

# uint8 images (n, size, size, 3) -> head (n, dim or dim - 1), features (n, rank or 0)
Encode = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_MOST_THREADS = 4  # unless asked: a small network's layers are too short to share further
NOT_FINITE = "The encoder gave a non-finite value, so there is no verdict. Fit the model again."


class CpuEncoder:
    """An `Encode` that any number of threads may call."""

    def __init__(self, graph: bytes, threads: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or min(usable_cores(), _MOST_THREADS)
        options.log_severity_level = 4  # failures arrive as exceptions
        # Workers may spin between the layers of one frame, but not while waiting for the next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise HodError(f"The model's graph is damaged ({error}). Fit it again.") from error

    def __call__(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        head, *rest = self._session.run(None, {"images": images})
        features = rest[0] if rest else head[:, :0]
        # NaN is not above any threshold, so it would pass as familiar.
        if not (np.isfinite(head).all() and np.isfinite(features).all()):
            raise HodError(NOT_FINITE)
        return head, features
