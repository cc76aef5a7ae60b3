"""Where a fit runs its backbone. Heads, banks and the threshold are always made on the CPU."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hod_edge.errors import HodError, HodWarning

CPU = torch.device("cpu")


def training_device(asked: str = "auto") -> torch.device:
    """For "cuda", and if it works for "auto", the first GPU, or under torchrun this process's."""
    if asked == "cpu" or (asked == "auto" and not torch.cuda.is_available()):
        return CPU
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    try:
        torch.ones(1, device=device).item()  # torch also lists GPUs that it has no kernels for
    except (AssertionError, RuntimeError) as error:
        reason = f"torch cannot use a GPU: {str(error).strip().splitlines()[0]}"
        if asked == "cuda":
            raise HodError(f"{reason}\nFit with --device cpu.") from error
        warnings.warn(f"The fit runs on the CPU, because {reason}", HodWarning, stacklevel=2)
        return CPU
    return device


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise HodError(
            "The GPU ran out of memory. Stop what else uses it, or fit with --device cpu."
        ) from error
