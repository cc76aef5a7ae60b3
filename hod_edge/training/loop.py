"""The one training loop, for heads on cached features and for whole networks on images."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from hod_edge.errors import HodError
from hod_edge.progress import progress_bar
from hod_edge.training import distributed
from hod_edge.training.checkpoint import Checkpoint
from hod_edge.training.replay import Replay

_CHECK_EVERY = 50  # steps; reading the loss makes a GPU wait
_SAVE_EVERY = 60.0  # seconds


@dataclass(frozen=True)
class Recipe:
    """The learning rate rises linearly for `warmup` steps and then falls to zero along a cosine.

    "adamw" has betas 0.9 and 0.98, and spares gains, biases and scalars from `decay`. "sgd" has
    Nesterov momentum 0.9 and decays everything. `mixed_precision` is bfloat16 autocast, which is
    slower than float32 on processors that lack the type.
    """

    steps: int
    optimiser: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float = 1e-3
    warmup: int = 0
    decay: float = 0.0
    seed: int = 0
    mixed_precision: bool = False

    def __post_init__(self) -> None:
        if self.steps < 1:
            raise HodError(f"Training needs at least one step, not {self.steps}.")

    def schedule(self, step: int) -> float:
        """The factor on the learning rate."""
        if step < self.warmup:
            return (step + 1) / self.warmup
        return (1 + math.cos(math.pi * (step - self.warmup) / (self.steps - self.warmup))) / 2


def has_bfloat16(device: torch.device) -> bool:
    """Whether mixed precision runs natively, and so saves time."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for a block, such as building a network, and restore the caller's state after."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        torch.manual_seed(seed)
        yield


def train(
    objective: nn.Module,
    draw: Callable[[int], Sequence[Any]],
    recipe: Recipe,
    *,
    learning_rate_scales: Mapping[str, float] | None = None,
    progress: str | None = None,
    checkpoint: Checkpoint | None = None,
    cuda_graph: bool = False,
) -> list[float]:
    """Minimise ``objective(*draw(step))``, leave it in eval mode and return each step's loss.

    `draw` should use torch's global generator, which is seeded from the recipe. Under torchrun it
    returns this process's `distributed.shard` of the batch. `learning_rate_scales` maps a prefix of
    parameter names to a factor on their learning rate. `progress` titles a progress bar. With a
    `checkpoint`, an interrupted run goes on where it stopped and ends with the same weights.

    With `cuda_graph`, a single GPU replays a recording of the whole step; elsewhere it does
    nothing. `draw` and the objective must then keep to the GPU (random numbers too), keep their
    shapes, read no value back and change their state in place. They may depend on the step only by
    changing form at the steps that the objective lists in an attribute `changes_at`.
    """
    device = next(objective.parameters()).device
    optimiser = _optimiser(objective, recipe, learning_rate_scales or {})
    leading = distributed.rank() == 0
    losses = torch.zeros(recipe.steps, device=device)
    with seeded(recipe.seed):
        start = (
            checkpoint.restore(asdict(recipe), objective, optimiser, losses) if checkpoint else 0
        )
        forward = objective.train()
        if distributed.world_size() > 1:
            forward = nn.parallel.DistributedDataParallel(objective, broadcast_buffers=False)
        replaying = cuda_graph and device.type == "cuda" and distributed.world_size() == 1
        set_rates = _rate_setter(optimiser, recipe, device if replaying else None)

        def advance(step: int) -> Tensor:
            batch = draw(step)
            with torch.autocast(device.type, torch.bfloat16, enabled=recipe.mixed_precision):
                loss = forward(*batch)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            return loss.detach()

        changes = getattr(objective, "changes_at", ())
        take_step = Replay(advance, optimiser, changes) if replaying else advance
        saved_at = time.monotonic()
        steps = range(start, recipe.steps)
        with progress_bar(steps, progress if leading else None, recipe.steps, start) as bar:
            for step in bar:
                set_rates(step)
                losses[step] = take_step(step)

                done = step + 1
                if done % _CHECK_EVERY and done < recipe.steps:
                    continue
                if not losses.isfinite().all():
                    raise HodError(f"Training diverged by step {done}. Lower the learning rate.")
                bar.set_postfix(loss=losses[step].item(), refresh=False)
                due = done == recipe.steps or time.monotonic() - saved_at > _SAVE_EVERY
                if checkpoint and leading and due:
                    checkpoint.save(asdict(recipe), objective, optimiser, losses[:done])
                    saved_at = time.monotonic()
    objective.eval()
    return losses.tolist()


def _rate_setter(
    optimiser: torch.optim.Optimizer, recipe: Recipe, device: torch.device | None
) -> Callable[[int], object]:
    """With a `device` the rates are kept there, because a recorded step would freeze a float."""
    peaks = [recipe.learning_rate * group["scale"] for group in optimiser.param_groups]

    def assign(rates: Iterable[float | Tensor]) -> None:
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate

    if device is None:
        return lambda step: assign(peak * recipe.schedule(step) for peak in peaks)
    highest, current = (torch.tensor(peaks, device=device) for _ in range(2))
    assign(current)
    return lambda step: torch.mul(highest, recipe.schedule(step), out=current)


def _optimiser(
    objective: nn.Module, recipe: Recipe, learning_rate_scales: Mapping[str, float]
) -> torch.optim.Optimizer:
    members: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in objective.named_parameters():
        if parameter.requires_grad:
            scale = next(
                (s for start, s in learning_rate_scales.items() if name.startswith(start)), 1.0
            )
            spared = recipe.optimiser == "adamw" and parameter.ndim < 2
            members.setdefault((scale, 0.0 if spared else recipe.decay), []).append(parameter)
    groups = [{"params": p, "scale": s, "weight_decay": d} for (s, d), p in members.items()]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(
            groups, recipe.learning_rate, momentum=0.9, nesterov=True, fused=True
        )
    return torch.optim.AdamW(groups, recipe.learning_rate, betas=(0.9, 0.98), fused=True)
