"""What a study trains, and at what budget. Within an experiment every method gets the same."""

from dataclasses import dataclass, field

from study.methods import METHODS, Run
from study.npos import SynthesisSizes

# A tenth of NPOS's published sizes. In full they take a CPU a hundred times as long as the rest of
# a step, and a short run on 100 classes would not fill the queues.
_SMALL_SYNTHESIS = SynthesisSizes(
    queue=100, neighbour=30, boundary=20, candidates=60, kept=20, classes=10
)


@dataclass(frozen=True)
class Experiment:
    backbone: str
    frozen: bool = False  # pretrained and frozen, or else trained from scratch
    tuned: bool = False  # temperature and learning rate searched, or else as published
    methods: tuple[str, ...] = METHODS
    dims: tuple[int, ...] = (2, 3, 4, 8, 16, 32, 64)
    seeds: int = 3
    steps: int = Run.steps
    batch: int = Run.batch
    train_limit: int | None = None
    test_limit: int | None = None
    npos_sizes: SynthesisSizes = field(default_factory=SynthesisSizes)

    def run(self, method: str, dim: int) -> Run:
        return Run(method, dim, self.steps, self.batch, npos_sizes=self.npos_sizes)


PRESETS = {
    "frozen": Experiment(
        "mobilenetv3_large_100.ra_in1k",
        frozen=True,
        tuned=True,
        steps=500,
        batch=128,
        train_limit=20_000,
        test_limit=5_000,
        npos_sizes=_SMALL_SYNTHESIS,
    ),
    "short": Experiment(
        "resnet18-slim",
        methods=("hod", "euclidean", "npos"),
        dims=(2, 16, 64),
        seeds=1,
        steps=4_000,
        batch=64,
        train_limit=20_000,
        test_limit=5_000,
        npos_sizes=_SMALL_SYNTHESIS,
    ),
    "paper": Experiment("resnet18", methods=("hod", "hod-synthesis", "npos"), dims=(128,)),
}
