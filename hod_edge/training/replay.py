"""A training step recorded as a CUDA graph, for networks that Python cannot launch fast enough."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor

# Ordinary steps before a recording. They make the optimiser's state and the libraries' workspaces.
_REHEARSALS = 2


class Replay:
    """Calls `advance(step)` a few times, records it, and from then on replays the recording.

    It starts afresh at each step in `changes`. The loss returned is overwritten by the next call.
    """

    def __init__(
        self,
        advance: Callable[[int], Tensor],
        optimiser: torch.optim.Optimizer,
        changes: Collection[int],
    ) -> None:
        self._advance, self._optimiser, self._changes = advance, optimiser, changes
        self._stream = torch.cuda.Stream()  # the default one cannot be recorded
        self._graph: torch.cuda.CUDAGraph | None = None
        self._rehearsed = 0

    def __call__(self, step: int) -> Tensor:
        if step in self._changes:
            torch.cuda.synchronize()  # the old graph's memory is about to be given up
            self._graph, self._rehearsed = None, 0
        if self._rehearsed < _REHEARSALS:
            return self._rehearse(step)
        if self._graph is None:
            self._graph = self._record(step)
        self._graph.replay()
        return self._loss

    def _rehearse(self, step: int) -> Tensor:
        self._rehearsed += 1
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._advance(step)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _record(self, step: int) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        self._optimiser.zero_grad()
        # A fused optimiser computes the same either way, but torch insists that the flag is true.
        self._mark_capturable(True)
        with torch.cuda.graph(graph, stream=self._stream):
            self._loss = self._advance(step)
        self._mark_capturable(False)
        return graph

    def _mark_capturable(self, capturable: bool) -> None:
        for group in self._optimiser.param_groups:
            group["capturable"] = capturable
