"""What every benchmark shares: its hardware, frames, clock and table."""

import json
import os
import platform
import resource
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click
import numpy as np
from PIL import Image

from hod_edge import sample
from hod_edge.cli.output import print_table

__all__ = [
    "camera_frames",
    "cold_durations",
    "durations",
    "hardware",
    "output_option",
    "peak_megabytes",
    "print_table",
    "time_calls",
    "time_repeats",
    "timed",
    "write_results",
]

_ROUNDS, _WARM_UP = 4, 5
_SWEPT_BYTES = 64 << 20  # more than the caches that a core can use
_Result = TypeVar("_Result")
wall_clock = time.perf_counter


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


def output_option(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--output", default=name, type=Path, help="Where the JSON goes.")


def write_results(path: Path, **results: Any) -> str:
    """With the hardware. Returns the JSON."""
    text = json.dumps({"hardware": hardware()} | results, indent=2)
    path.write_text(text + "\n")
    return text


def camera_frames(height: int, width: int, count: int = 8) -> list[np.ndarray]:
    """Enlarged sample images with sensor noise. Several, so that none stays in the cache."""
    rng = np.random.default_rng(0)
    with np.load(sample.TEST) as file:
        pictures = [Image.fromarray(image).convert("RGB") for image in file["images"][:count]]
    frames = [np.asarray(picture.resize((width, height))) for picture in pictures]
    return [np.minimum(f, 251) + rng.integers(5, size=f.shape, dtype=np.uint8) for f in frames]


def timed(
    work: Callable[[], _Result], clock: Callable[[], float] = wall_clock
) -> tuple[_Result, float]:
    """What one call returns, and its seconds. Work on a GPU must wait for the GPU itself."""
    start = clock()
    result = work()
    return result, clock() - start


def durations(
    calls: Mapping[str, Callable[[int], object]], repeats: int, warm_up: int
) -> dict[str, np.ndarray]:
    """The seconds of `repeats` runs of each call, which gets a counter.

    The calls take turns in rounds, so that a change in the machine's speed falls on them all. Each
    turn begins with `warm_up` runs that are not counted.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    for counts in np.array_split(range(repeats), min(repeats, _ROUNDS) if len(calls) > 1 else 1):
        for name, call in calls.items():
            for count in range(-warm_up, 0):
                call(count)
            times[name] += [timed(partial(call, count))[1] for count in counts.tolist()]
    return {name: np.array(seconds) for name, seconds in times.items()}


def cold_durations(
    calls: Mapping[str, Callable[[int], object]], repeats: int
) -> dict[str, np.ndarray]:
    """As `durations`, but call by call, with the caches emptied first as decoding leaves them."""
    ballast = np.zeros(_SWEPT_BYTES, np.uint8)
    times: dict[str, list[float]] = {name: [] for name in calls}
    for count in range(-_WARM_UP, repeats):
        for name, call in calls.items():
            ballast += 1
            times[name].append(timed(partial(call, count))[1])
    return {name: np.array(seconds[_WARM_UP:]) for name, seconds in times.items()}


def time_repeats(work: Callable[[], object], repeats: int, warm_up: int = 0) -> np.ndarray:
    """`durations` of a single call without arguments."""
    return durations({"": lambda _: work()}, repeats, warm_up)[""]


def time_calls(
    calls: Mapping[str, Callable[[int], object]], repeats: int, cold: bool = False
) -> dict[str, dict[str, float]]:
    """The median and 99th percentile of each call's times, in milliseconds."""
    times = cold_durations(calls, repeats) if cold else durations(calls, repeats, _WARM_UP)
    return {
        name: {"p50_ms": 1e3 * float(np.median(s)), "p99_ms": 1e3 * float(np.quantile(s, 0.99))}
        for name, s in times.items()
    }


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if platform.system() == "Darwin" else peak * 1024 / 1e6
