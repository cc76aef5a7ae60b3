"""Saving a training run so that it can go on exactly where it stopped."""

import pickle
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from hod_edge.atomic import replacing
from hod_edge.errors import HodError


@dataclass(frozen=True)
class Checkpoint:
    """`run` names the data and the settings, in words such as "dim=16".

    A file that lacks one of those words, or has another recipe, is refused.
    """

    path: Path
    run: str = ""

    def save(
        self, recipe: dict[str, Any], objective: nn.Module, optimiser: Optimizer, losses: Tensor
    ) -> None:
        state = {
            "run": [self.run, recipe],
            "objective": objective.state_dict(),
            "optimiser": optimiser.state_dict(),
            "losses": losses.clone(),
            "cpu_random": torch.get_rng_state(),
            "gpu_random": torch.cuda.get_rng_state(losses.device) if losses.is_cuda else None,
        }
        with replacing(self.path) as file:
            torch.save(state, file)

    def restore(
        self, recipe: dict[str, Any], objective: nn.Module, optimiser: Optimizer, losses: Tensor
    ) -> int:
        """Load the saved state into the arguments and return the number of steps done."""
        if not self.path.exists():
            return 0
        try:
            state = torch.load(self.path, map_location="cpu", weights_only=True)
        except (EOFError, LookupError, OSError, RuntimeError, pickle.UnpicklingError) as error:
            raise HodError(f"Cannot use {self.path} as a checkpoint. Name another file.") from error
        if not isinstance(state, dict) or not self._matches(recipe, *state.get("run", ("", {}))):
            raise HodError(
                f"{self.path} comes from other images or settings. "
                "Repeat those to resume, or name another checkpoint file."
            )
        objective.load_state_dict(state["objective"])
        optimiser.load_state_dict(state["optimiser"])
        torch.set_rng_state(state["cpu_random"])
        if losses.is_cuda and state["gpu_random"] is not None:
            torch.cuda.set_rng_state(state["gpu_random"], losses.device)
        done = len(state["losses"])
        losses[:done] = state["losses"]
        return done

    def _matches(
        self, recipe: dict[str, Any], saved_run: str, saved_recipe: dict[str, Any]
    ) -> bool:
        words, saved = (set(re.findall(r"[^\s,()]+", run)) for run in (self.run, saved_run))
        return words <= saved and list(recipe.values()) == list(saved_recipe.values())
