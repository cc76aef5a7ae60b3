"""How much of the processor is ours."""

import os


def usable_cores() -> int:
    """Those that this process may run on, which under taskset or systemd is not all of them."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
