"""What this machine has, what it lacks, and whether its GPU matches the CPU. Builds no engine."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from hod_edge.backends.engines import tensorrt
from hod_edge.backends.engines.cache import CachedEngine
from hod_edge.backends.engines.precisions import needing_onnx, precisions
from hod_edge.cuda.availability import reason, require_gpu
from hod_edge.errors import HodError
from hod_edge.model.model import Model
from hod_edge.model.probes import probe_images
from hod_edge.search.index import LorentzIndex


class Match(NamedTuple):
    precision: str
    tolerance_used: float


@dataclass
class Diagnosis:
    """A part is None if it was not reached, or if `errors` has an entry under its name."""

    onnxruntime: str | None = None  # its version
    gpu: tuple[str, str, str] | None = None  # name, architecture and the driver's CUDA version
    kernels: str | None = None  # the version of NVRTC
    tensorrt: tuple[str, str] | None = None  # module and version
    match: Match | None = None  # of the model's whole path with the CPU's
    engines: dict[str, Path | None] = field(default_factory=dict)  # by precision
    errors: dict[str, str] = field(default_factory=dict)  # by part or precision


def diagnose(model: Model | None) -> Diagnosis:
    found = Diagnosis()

    def works(part: str, check: Callable[[], object]) -> bool:
        try:
            setattr(found, part, check())
        except Exception as error:  # whatever is broken here is a finding
            found.errors[part] = reason(error)
        return part not in found.errors

    works("onnxruntime", _onnxruntime)
    kernels = works("gpu", _gpu) and works("kernels", _kernels)
    if works("tensorrt", _tensorrt) and kernels and model:
        works("match", lambda: _match(model))
        for precision in precisions(model):
            cached = CachedEngine(model, precision)
            built = cached.file.read()
            found.engines[precision] = cached.file.path(built) if built else None
            if failure := cached.failure.read():
                found.errors[precision] = failure.decode()
    return found


def _onnxruntime() -> str:
    """In a process of its own, since on some boards importing it aborts."""
    code = "import sys; sys.path = sys.argv[1:]; import onnxruntime as o; print(o.__version__)"
    command = [sys.executable, "-c", code, *sys.path]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        last = "".join(result.stderr.strip().splitlines()[-1:])
        raise HodError(f"Importing onnxruntime ends with status {result.returncode}. {last}")
    return result.stdout.split()[-1]


def _gpu() -> tuple[str, str, str]:
    require_gpu()
    from hod_edge.cuda.driver import gpu

    return gpu().name, gpu().architecture, gpu().driver_version


def _kernels() -> str:
    from hod_edge.cuda.kernel import nvrtc_version

    LorentzIndex(probe_images((16, 16)).reshape(-1, 16) / 255, device="cuda")  # checks itself
    return nvrtc_version()


def _tensorrt() -> tuple[str, str]:
    library = tensorrt.library()
    with needing_onnx():
        import_module("onnx")
    return library.__name__, library.__version__


def _match(model: Model) -> Match | None:
    from hod_edge.backends.cuda import CudaBackend
    from hod_edge.backends.engines.loading import NotBuiltError

    try:
        with closing(CudaBackend(model, build=False)) as backend:
            return Match(backend.precision, backend.tolerance_used)
    except NotBuiltError:
        return None
