"""The peers of a model of classes: standard detectors, on three kinds of feature."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx
import onnxruntime
import torch
from peers import LastStage, detectors
from torch import Tensor, nn
from torch.nn import functional

from hod_edge.data.stack import ImageStack
from hod_edge.statistics.mahalanobis import (
    compute_mahalanobis_distance,
    compute_mean_and_covariance,
)
from hod_edge.training.augment import float_batches, nudge, to_float
from hod_edge.training.backbones import pretrained_backbone
from hod_edge.training.loop import Recipe, seeded, train
from hod_edge.training.options import Effort, growth

Features = Callable[[ImageStack], Tensor]

_EMBEDDING, _SCALE = 64, 10
_BATCH = 46  # as many as our real images and decoys together


def scores(
    features: Features, training: ImageStack, tests: Sequence[ImageStack]
) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Each detector's name, and its scores of the `tests`."""
    bank, asked = features(training), list(map(features, tests))
    for name, (score, _) in detectors(bank, training.labels).items():
        yield name, [score(test).numpy() for test in asked]
    gaussians = compute_mean_and_covariance(functional.normalize(bank), training.labels)
    distances = compute_mahalanobis_distance(functional.normalize(torch.cat(asked)), *gaussians)
    yield "shrunk Mahalanobis", np.split(distances.min(1), np.cumsum([*map(len, tests)])[:-1])


def frozen(effort: Effort, shape: tuple[int, int]) -> Features:
    """The mean of the pretrained backbone's last stage."""
    return LastStage(effort.backbone, shape).of


def pooled(graph: bytes) -> Features:
    """What a model's own head is given: every stage of the tuned backbone, standardised."""
    model = onnx.load_from_string(graph)
    (name,) = (
        node.output[0]
        for node in model.graph.node
        if any(given.endswith(("body.0.scale", "body.scale")) for given in node.input)
    )
    model.graph.output.add(name=name)
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def features(stack: ImageStack) -> Tensor:
        batches = stack.batches(np.arange(len(stack)))
        return torch.cat([torch.tensor(session.run([name], {"images": x})[0]) for x in batches])

    return features


class _Classifier(nn.Module):
    """A cosine classifier on a batch-normed embedding."""

    def __init__(self, backbone: str, shape: tuple[int, int], classes: int) -> None:
        super().__init__()
        self.backbone = pretrained_backbone(backbone, shape)
        width = self.backbone.summary(torch.zeros(1, 3, *shape)).shape[1]
        self.head = nn.Sequential(nn.Linear(width, _EMBEDDING), nn.BatchNorm1d(_EMBEDDING))
        self.directions = nn.Linear(_EMBEDDING, classes, bias=False)

    def embed(self, images: Tensor) -> Tensor:
        return functional.normalize(self.head(self.backbone.summary(images)))

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        cosines = self.embed(images) @ functional.normalize(self.directions.weight).T
        return functional.cross_entropy(_SCALE * cosines, labels)


def fine_tuned(effort: Effort, stack: ImageStack, seed: int) -> Features:
    """A plain classifier's embedding, after as many steps as `effort` gives that many images."""
    classes = torch.from_numpy(np.unique(stack.labels, return_inverse=True)[1])
    with seeded(seed):
        network = _Classifier(effort.backbone, stack.shape, int(classes.max()) + 1)

    def draw(_: int) -> Sequence[Tensor]:
        rows = torch.randint(len(stack), (_BATCH,))
        return nudge(to_float(torch.from_numpy(stack[rows.numpy()]))), classes[rows]

    steps = round(effort.tuning_steps * growth(min(len(stack), effort.most_images)))
    train(network.requires_grad_(), draw, Recipe(steps, warmup=steps // 7, seed=seed))
    network.requires_grad_(False)
    return lambda some: torch.cat([*map(network.embed, float_batches(some, np.arange(len(some))))])
