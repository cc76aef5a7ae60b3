"""Tunes and trains an experiment's networks, and remembers what they made of every image."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hod_edge.training.checkpoint import Checkpoint
from study.cache import Cache, code_digest
from study.experiments import Experiment
from study.frozen import FrozenFeatures, pooled_features
from study.methods import Embedded, Run, embed_images, train_resnet
from study.neighbours import tune_k
from study.splits import Splits

# Factors on the published values: the best temperature, then with it the best learning rate.
_SEARCH = {
    "temperature_factor": (0.3, 1.0, 3.0, 10.0, 30.0),
    "learning_rate_factor": (0.1, 0.3, 1.0, 3.0),
}
_TUNING_SEED = 100  # not among the reported ones, so that a lucky run is not reported
# An ablation keeps the settings of its twin, so that the outlier term is the only difference.
_TWINS = {"hod-synthesis": "hod", "cider": "npos"}


class Networks:
    def __init__(self, experiment: Experiment, splits: Splits, cache_folder: Path) -> None:
        self.experiment, self.splits = experiment, splits
        setting = "frozen" if experiment.frozen else "scratch"
        self.cache = Cache(
            cache_folder / f"{experiment.backbone}-{setting}-{splits.digest}-{code_digest()}"
        )

    @cached_property
    def backbone_features(self) -> dict[str, np.ndarray]:
        backbone, images = self.experiment.backbone, self.splits.images

        def compute() -> dict[str, np.ndarray]:
            training = images[self.splits.slices["train"]]
            return {
                "features": pooled_features(backbone, images),
                "second_views": pooled_features(backbone, training, augmented=True),
            }

        return self.cache.arrays("backbone", compute)

    @cached_property
    def frozen(self) -> FrozenFeatures:
        return FrozenFeatures(**self.backbone_features, labels=self.splits.train_labels)

    def runs(self, method: str, dim: int) -> list[Run]:
        """One run per seed, with the settings that did best on the validation outliers."""
        run = replace(self.experiment.run(_TWINS.get(method, method), dim), seed=_TUNING_SEED)
        for name, values in _SEARCH.items() if self.experiment.tuned else ():
            changes: list[dict[str, Any]] = [{name: value} for value in values]
            run = max((replace(run, **change) for change in changes), key=self._validation_auroc)
        return [replace(run, method=method, seed=seed) for seed in range(self.experiment.seeds)]

    def embedded(self, run: Run) -> Embedded:
        def compute() -> dict[str, Any]:
            embedded = self._train(run)
            if run.method != "npos":  # the only method that is also scored on its features
                embedded = replace(embedded, features=np.empty(0))
            return vars(embedded)

        return Embedded(**self.cache.arrays(run, compute))

    def _validation_auroc(self, run: Run) -> float:
        def compute() -> float:
            embedded = self._train(run)
            return tune_k(*self.splits.for_tuning(embedded.embeddings), embedded.curvature)[1]

        return self.cache.json(("validation", run), compute)

    def _train(self, run: Run) -> Embedded:
        if self.experiment.frozen:
            return self.frozen.train_and_embed(run)
        splits, checkpoint = self.splits, Checkpoint(self.cache.path(run, ".checkpoint"))
        trained = train_resnet(
            run,
            self.experiment.backbone,
            splits.images[splits.slices["train"]],
            splits.train_labels,
            checkpoint=checkpoint,
            progress=f"{run.method} {run.dim}-d",
        )
        return embed_images(trained, splits.images)
