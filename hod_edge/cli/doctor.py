"""hod-edge doctor"""

import json
import platform
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hod_edge import _native
from hod_edge.cli.output import json_option, print_headed
from hod_edge.model.file import load_model, model_path

if TYPE_CHECKING:
    from hod_edge.backends.diagnosis import Diagnosis

_BOARD = Path("/proc/device-tree/model")
_ON_GPU, _ON_CPU = "runs on the GPU", "runs on the CPU"


@click.command()
@click.argument("path", metavar="[MODEL]", type=Path, required=False)
@json_option
def doctor(path: Path | None, as_json: bool) -> None:
    """Say what will run where, and check the GPU against the CPU. Builds no engine."""
    from hod_edge.backends.diagnosis import diagnose

    model = load_model(model_path(path)) if path or model_path().exists() else None
    report = _describe(diagnose(model), model.refused if model else {})
    if as_json:
        click.echo(json.dumps(report))
    else:
        print_headed(report)


def _describe(found: "Diagnosis", refused: dict[str, str]) -> dict[str, str]:
    from hod_edge.cuda.cache import cache_folder

    def line(part: str, template: str) -> str | None:
        if value := getattr(found, part):
            return template.format(value)
        return f"no. {found.errors[part]}" if part in found.errors else None

    lines = {
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "Board": _BOARD.read_text().strip("\0") if _BOARD.exists() else None,
        "CPU": line("onnxruntime", _native.active_isa().name + ", onnxruntime {}"),
        "Fitting": _extra("train", "torch", "torchvision", "timm", "onnx"),
        "Video": _extra("video", "av", "cv2"),
        "GPU": line("gpu", "{0[0]} ({0[1]}), with a driver for CUDA {0[2]}"),
        "Kernels": line("kernels", "compiled by NVRTC {}, and the search matches the CPU's"),
        "TensorRT": line("tensorrt", "{0[0]} {0[1]}"),
        "Cache": str(cache_folder()),
    }
    for precision, path in found.engines.items():
        lines[f"{precision.upper()} engine"] = str(path or "not built yet")
    for precision, why in (found.errors | refused).items():
        if precision in found.engines or precision in refused:
            lines[f"{precision.upper()} engine"] = f"passed over. {why}"
    if found.match:
        lines["GPU check"], lines["Detector"] = describe_match(*found.match), _ON_GPU
    elif found.kernels and found.tensorrt and "match" not in found.errors:
        lines["GPU check"] = "not run: it needs a MODEL, after `hod-edge build-engine`"
        lines["Detector"] = "tries the GPU, and uses it if it then matches the CPU"
    else:
        lines["GPU check"] = line("match", "")
        lines["Detector"] = _ON_CPU if found.onnxruntime else "cannot run"
    lines["LorentzIndex"] = "runs large banks on the GPU" if found.kernels else _ON_CPU
    return {heading: text for heading, text in lines.items() if text}


def describe_match(precision: str, tolerance_used: float) -> str:
    return (
        f"passed: the resize, the {precision.upper()} engine and the search match the CPU's, "
        f"using {tolerance_used:.0%} of the tolerance"
    )


def _extra(name: str, *modules: str) -> str:
    return "yes" if all(map(find_spec, modules)) else f'no. For it: pip install -e ".[{name}]"'
