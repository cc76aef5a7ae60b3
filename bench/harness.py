"""What every benchmark shares: the hardware it ran on, and its table."""

import os
import platform
from pathlib import Path

from hod_edge.cli.output import print_table

__all__ = ["hardware", "print_table"]


def hardware() -> dict[str, str]:
    facts = {"cpu": platform.processor() or platform.machine()}
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        pairs = (line.partition(":") for line in cpuinfo.read_text().splitlines())
        values = {key.strip(): value.strip() for key, _, value in pairs}
        facts["cpu"] = values.get("model name") or values.get("Model") or facts["cpu"]
        features = values.get("flags", values.get("Features", "")).split()
        facts["vectors"] = next((f for f in ("avx512f", "avx2", "asimd") if f in features), "basic")
    if (board := Path("/proc/device-tree/model")).exists():
        facts["board"] = board.read_text().strip("\0")
    return facts | {
        "cores": str(os.cpu_count()),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
