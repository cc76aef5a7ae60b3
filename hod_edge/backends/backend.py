"""What the detector needs from the hardware, and the choice of hardware."""

from collections.abc import Sequence
from typing import Protocol

from hod_edge.backends.cpu import CpuBackend, CpuEncoder
from hod_edge.cuda.availability import open_on_gpu
from hod_edge.frames.pixels import Pixels
from hod_edge.model.model import Model
from hod_edge.scoring.outputs import Outputs
from hod_edge.scoring.scorer import Nearest


class Backend(Protocol):
    """Runs one variant of one model, on frames from `Preprocessing.view`. Thread-safe."""

    @property
    def model(self) -> Model: ...

    @property
    def device(self) -> str: ...

    @property
    def variant(self) -> str: ...

    @property
    def precision(self) -> str: ...

    @property
    def batch(self) -> int:
        """Frames worth giving it at once."""

    def encode(self, frames: Sequence[Pixels]) -> Outputs: ...

    def search(self, frames: Sequence[Pixels]) -> Nearest: ...

    def with_model(self, model: Model) -> "Backend":
        """One for a `model` with the same graphs, which shares the encoder. This one works on."""

    def close(self) -> None: ...


def open_backend(model: Model, device: str, threads: int | None) -> Backend:
    def open_cuda() -> Backend:
        from hod_edge.backends.cuda import CudaBackend

        return CudaBackend(model)

    return open_on_gpu(device, open_cuda) or CpuBackend(
        model, CpuEncoder(model.fp32.graph, threads)
    )
