"""Sharing a batch between the processes that `torchrun` starts. With one process, all no-ops."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from hod_edge.errors import HodError


def _launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def is_follower() -> bool:
    """Whether torchrun started this process and it is not the first. Holds outside the group."""
    return _launched() and os.environ["RANK"] != "0"


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join torchrun's processes, if there are any."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    joining = _launched() and not dist.is_initialized()
    if joining:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        if joining:
            dist.destroy_process_group()


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def shard(batch: Tensor) -> Tensor:
    """This process's part of a batch that every process drew alike."""
    if len(batch) % world_size():
        raise HodError(
            f"A batch of {len(batch)} cannot be split evenly between {world_size()} processes. "
            "Change the batch size or the number of processes."
        )
    return batch.chunk(world_size())[rank()]


def gather(part: Tensor) -> Tensor:
    """The inverse of `shard`, for a loss that every process then computes on the whole batch."""
    return _Gather.apply(part) if world_size() > 1 else part


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor) -> Tensor:
        parts = [torch.empty_like(part) for _ in range(world_size())]
        dist.all_gather(parts, part.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        # Every process holds the same gradient, so nothing is sent. DistributedDataParallel will
        # average the shares, which have to add up.
        return shard(gradient) * world_size()
