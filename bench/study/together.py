"""Several networks trained side by side on the same batches, each as if it were alone.

One small network leaves most of a GPU idle. On a stream each, their kernels overlap.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from hod_edge.training.loop import has_bfloat16, seeded
from hod_edge.training.objectives import Objective
from hod_edge.training.scratch import train_on_views
from study.methods import Setting, Training

_DISCRIMINATOR_RATE = 0.1  # NPOS's, of the learning rate


class _Together(nn.Module):
    def __init__(self, members: Sequence[Objective], streams: Sequence[torch.cuda.Stream]) -> None:
        super().__init__()
        self.members, self.streams = nn.ModuleList(members), streams
        self.changes_at = {step for member in members for step in member.changes_at}

    def forward(self, *batch: Any) -> Tensor:
        losses = self._overlapped(batch) if self.streams else [m(*batch) for m in self.members]
        return torch.stack(losses).nan_to_num(0, 0, 0).sum()  # one that diverges stops no other

    def _overlapped(self, batch: Sequence[Any]) -> list[Tensor]:
        """Autograd takes each member backwards on the stream that took it forwards."""
        main, losses = torch.cuda.current_stream(), []
        for member, stream in zip(self.members, self.streams, strict=True):
            stream.wait_stream(main)
            with torch.cuda.stream(stream):
                losses.append(member(*batch))
        for stream in self.streams:
            main.wait_stream(stream)
        return losses


def train_together(
    training: Training,
    settings: Sequence[Setting],
    build_encoder: Callable[[], tuple[nn.Module, int]],
    views: Callable[[Tensor], Tensor],
    classes: Tensor,
    *,
    streams: bool = True,
    **options: Any,
) -> list[Objective]:
    """`build_encoder` returns a fresh encoder and its width. See `train_on_views` for the rest."""
    members, scales, count = [], {}, int(classes.max()) + 1
    for place, setting in enumerate(settings):
        with seeded(training.seed):
            members.append(training.objective(setting, *build_encoder(), count))
        rate = setting.learning_rate_factor
        scales[f"members.{place}.discriminator."] = _DISCRIMINATOR_RATE * rate
        scales[f"members.{place}."] = rate
    overlapping = streams and classes.is_cuda and len(members) > 1
    together = _Together(members, [torch.cuda.Stream() for _ in members] if overlapping else [])
    # Never on a CPU, where the figures would hang on whether it happens to have bfloat16.
    mixed = classes.is_cuda and has_bfloat16(classes.device)
    recipe = replace(training.recipe(), mixed_precision=mixed)
    options["learning_rate_scales"] = scales
    train_on_views(together, views, classes, training.batch, recipe, **options)
    together.zero_grad()
    return members
