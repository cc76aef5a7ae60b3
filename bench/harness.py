"""What every benchmark shares: its hardware, frames, clock and table."""

import os
import platform
import resource
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from hod_edge import sample
from hod_edge.cli.output import print_table

__all__ = ["camera_frames", "hardware", "peak_megabytes", "print_table", "time_calls"]

_ROUNDS, _WARM_UP = 4, 5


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


def camera_frames(height: int, width: int, count: int = 8) -> list[np.ndarray]:
    """Enlarged sample images with sensor noise. Several, so that none stays in the cache."""
    rng = np.random.default_rng(0)
    with np.load(sample.TEST) as file:
        pictures = [Image.fromarray(image).convert("RGB") for image in file["images"][:count]]
    frames = [np.asarray(picture.resize((width, height))) for picture in pictures]
    return [np.minimum(f, 251) + rng.integers(5, size=f.shape, dtype=np.uint8) for f in frames]


def time_calls(
    calls: Mapping[str, Callable[[int], object]], repeats: int
) -> dict[str, dict[str, float]]:
    """Milliseconds for each call, which gets a counter.

    The calls take turns in rounds, so that a change in the machine's speed falls on them all.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            for count in range(-_WARM_UP, -(-repeats // _ROUNDS)):
                start = time.perf_counter()
                call(count)
                if count >= 0:
                    times[name].append(1e3 * (time.perf_counter() - start))
    return {
        name: {"p50_ms": float(np.median(values)), "p99_ms": float(np.quantile(values, 0.99))}
        for name, values in times.items()
    }


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if platform.system() == "Darwin" else peak * 1024 / 1e6
