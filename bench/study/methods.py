"""The methods of the study, on any encoder."""

from dataclasses import dataclass, field

from torch import nn

from hod_edge.errors import HodError
from hod_edge.training import scratch
from hod_edge.training.loop import Recipe
from hod_edge.training.objectives import Contrastive, Objective
from study.controls import CurvedHead, EuclideanHead, SphericalHead
from study.npos import Cider, Npos, SynthesisSizes

METHODS = ("hod", "hod-curved", "hod-synthesis", "euclidean", "spherical", "npos", "cider")
PROTOTYPE_METHODS = ("npos", "cider")

_CONTROLS = {"euclidean": EuclideanHead, "spherical": SphericalHead, "hod-curved": CurvedHead}
_ALPHA = 0.1  # of hod-synthesis's outlier term
_PROTOTYPE_TEMPERATURE = 0.1


@dataclass(frozen=True)
class Setting:
    """What differs between the runs of one method that are trained side by side."""

    dim: int = scratch.MAX_DIM
    temperature_factor: float = 1.0  # on the method's own value, as is the next
    learning_rate_factor: float = 1.0


@dataclass(frozen=True)
class Training:
    """One method on one stream of batches. The defaults are the papers'; schedules scale."""

    method: str = "hod"
    steps: int = scratch.STEPS
    batch: int = scratch.BATCH  # images, each seen as two views
    seed: int = 0
    fine_tuning: bool = False
    npos_sizes: SynthesisSizes = field(default_factory=SynthesisSizes)

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise HodError(f"Unknown method {self.method!r}. Choose from {', '.join(METHODS)}.")

    def recipe(self) -> Recipe:
        if self.fine_tuning:  # one optimiser for all, so that it cannot explain a difference
            return Recipe(self.steps, warmup=self.steps // 10, decay=0.2, seed=self.seed)
        if self.method in PROTOTYPE_METHODS:
            return Recipe(self.steps, "sgd", learning_rate=0.1, decay=1e-4, seed=self.seed)
        return scratch.hod_recipe(self.steps, self.seed)

    def objective(
        self, setting: Setting, encoder: nn.Module, width: int, classes: int
    ) -> Objective:
        dim = setting.dim
        if self.method in PROTOTYPE_METHODS:
            sphere = SphericalHead(width, dim, hidden=width)
            shared = encoder, sphere, _PROTOTYPE_TEMPERATURE * setting.temperature_factor
            if self.method == "cider":
                return Cider(*shared, dim=dim, classes=classes)
            start, sizes = self.steps * 2 // 5, self.npos_sizes
            return Npos(*shared, dim=dim, classes=classes, width=width, start=start, sizes=sizes)

        # The learned temperature's limits move with it, so that no search runs into them.
        factor = setting.temperature_factor
        objective: Contrastive
        if self.method in _CONTROLS:
            head = _CONTROLS[self.method](width, dim, hidden=0, learn_scale=True)
            objective = Contrastive(encoder, head, scratch.TEMPERATURE)
        else:
            alpha = _ALPHA if self.method == "hod-synthesis" else 0.0
            objective = scratch.hod_objective(encoder, width, dim, self.steps, alpha=alpha)
        objective.temperature.low *= factor
        objective.temperature.high *= factor
        return objective
