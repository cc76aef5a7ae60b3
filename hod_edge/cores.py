"""How much of the processor is ours."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}  # v2, v1


def usable_cores() -> int:
    """Those that this process may run on and has time for, under taskset, systemd or Docker."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    return math.ceil(min(len(os.sched_getaffinity(0)), cgroup_quota()))


@cache
def cgroup_quota(root: Path = Path("/")) -> float:
    """In cores: the tightest of this process's control groups and their parents."""
    return min(_quotas(root), default=math.inf)


def _quotas(root: Path) -> Iterator[float]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="replace").splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for controller in _QUOTA_FILES.keys() & controllers.split(","):
                for level in (group, *group.parents):
                    folder = root / "sys/fs/cgroup" / controller / level
                    texts = ((folder / name).read_text() for name in _QUOTA_FILES[controller])
                    with suppress(OSError, ValueError):  # no such file, or "max"
                        quota, period = map(int, " ".join(texts).split())
                        yield quota / period if quota > 0 else math.inf
