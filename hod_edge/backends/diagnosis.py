"""What this machine has, what it lacks, and so where a detector will run."""

import platform
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import onnxruntime

from hod_edge import _native
from hod_edge.backends.engines import tensorrt
from hod_edge.backends.engines.plans import Plan, needing_onnx, precisions
from hod_edge.cuda.availability import require_gpu
from hod_edge.cuda.cache import cache_folder
from hod_edge.errors import HodError
from hod_edge.model.file import load_model, model_path
from hod_edge.model.model import Model
from hod_edge.search.index import LorentzIndex

_BOARD = Path("/proc/device-tree/model")


def diagnose(path: Path | None) -> dict[str, str]:
    """Findings by heading. Without a `path`, the model is the default one, if there is one."""
    model = load_model(model_path(path)) if path or model_path().exists() else None
    report = {
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        **({"Board": _BOARD.read_text().strip("\0")} if _BOARD.exists() else {}),
        "CPU": f"{_native.active_isa().name}, onnxruntime {onnxruntime.__version__}",
        "Fitting": _extra("train", "torch", "torchvision", "timm", "onnx"),
        "Video": _extra("video", "av", "cv2"),
    }

    def works(heading: str, check: Callable[[], str]) -> bool:
        try:
            report[heading] = check()
        except HodError as error:
            report[heading] = f"no. {error}"
            return False
        return True

    kernels = works("GPU", _gpu) and works("Kernels", _kernels)
    engines = works("TensorRT", _tensorrt)
    report["Cache"] = str(cache_folder())
    if model and kernels and engines:
        report |= {f"{name.upper()} engine": _engine(model, name) for name in precisions(model)}
    report["Detector"] = "runs on the GPU" if kernels and engines else "runs on the CPU"
    report["LorentzIndex"] = "runs large banks on the GPU" if kernels else "runs on the CPU"
    return report


def _extra(name: str, *modules: str) -> str:
    return "yes" if all(map(find_spec, modules)) else f'no. For it: pip install -e ".[{name}]"'


def _gpu() -> str:
    require_gpu()
    from hod_edge.cuda.driver import gpu

    return f"{gpu().name} ({gpu().architecture}), with a driver for CUDA {gpu().driver_version}"


def _kernels() -> str:
    from hod_edge.cuda.kernel import nvrtc_version

    LorentzIndex([[1.0]], device="cuda")  # searches once
    return f"compiled by NVRTC {nvrtc_version()}, and ran"


def _tensorrt() -> str:
    library = tensorrt.library()
    with needing_onnx():
        import_module("onnx")
    return f"{library.__name__} {library.__version__}"


def _engine(model: Model, precision: str) -> str:
    plan = Plan(model, precision)
    if refusal := plan.refusal.read():
        return f"passed over. {refusal.decode()}"
    built = plan.file.read()
    return str(plan.file.path(built)) if built else "not built yet"
