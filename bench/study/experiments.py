"""What a study trains, and at what budget. Within an experiment every method gets the same."""

from dataclasses import dataclass, field, replace

from study.benchmarks import Limits
from study.methods import METHODS, Training
from study.networks import FromScratch, Pretrained
from study.npos import SynthesisSizes


@dataclass(frozen=True)
class Experiment:
    name: str
    backbone: str
    known: tuple[str, ...]
    methods: tuple[str, ...]
    dims: tuple[int, ...]
    input_size: int | None = None  # of a pretrained backbone; None trains from scratch
    tuned_dims: tuple[int, ...] = ()  # with none, the settings are the published ones
    widenings: int = 0  # the most rounds by which the searches may grow
    seeds: int = 3
    steps: int = Training.steps
    batch: int = Training.batch
    limits: Limits = field(default_factory=Limits)
    npos_sizes: SynthesisSizes = field(default_factory=SynthesisSizes)

    @property
    def network(self) -> FromScratch | Pretrained:
        if self.input_size:
            return Pretrained(self.backbone, self.input_size)
        return FromScratch(self.backbone)

    def training(self, method: str, seed: int) -> Training:
        fine_tuning = bool(self.input_size)
        return Training(method, self.steps, self.batch, seed, fine_tuning, self.npos_sizes)


END_TO_END = Experiment(
    "end-to-end",
    "mobilenetv4_conv_small.e2400_r224_in1k",
    known=("many_signs", "cifar10"),
    methods=("npos", "cider", "hod", "hod-curved", "euclidean", "spherical"),
    dims=(2, 4, 8, 16, 32, 64),
    input_size=64,
    tuned_dims=(2, 8, 32),
    widenings=2,
    steps=250,
    batch=64,
    limits=Limits(train=10_000, test=5_000, other=2_000),
    npos_sizes=SynthesisSizes().divided(5),  # so that the queues are full when synthesis starts
)
# What two processor cores can do in an hour. Road signs need several times as many steps.
SHORT = replace(
    END_TO_END,
    name="short",
    known=("cifar10",),
    tuned_dims=(8,),
    widenings=1,
    steps=110,
    batch=32,
    limits=Limits(train=2_500, test=1_000, other=400),
)
PAPER = Experiment("paper", "resnet18", ("cifar10",), ("npos", "hod"), dims=(128,), seeds=1)


def _smoke(experiment: Experiment) -> Experiment:
    return replace(
        experiment,
        name=f"smoke-{experiment.name}",
        dims=(2,),
        seeds=2,
        steps=8,  # enough to record a CUDA graph before and after synthesis starts
        batch=4,
        limits=Limits(train=120, test=30, other=15),
        npos_sizes=SynthesisSizes(queue=8, neighbour=3, boundary=2, candidates=6, kept=2),
    )


PRESETS = {
    "end-to-end": [END_TO_END],
    "short": [SHORT],
    "paper": [PAPER],
    "smoke": [
        replace(_smoke(END_TO_END), known=("many_signs",), tuned_dims=(2,), widenings=1),
        replace(_smoke(PAPER), backbone="resnet18-slim", methods=METHODS),
    ],
}
