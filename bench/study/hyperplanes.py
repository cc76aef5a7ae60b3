"""The Lorentz hyperplane classifier (Eq. 8 to 12), and the scores the paper sets against KNN."""

import numpy as np
import torch
from torch import Tensor, nn

from hod_edge import geometry
from hod_edge.training.loop import Recipe, seeded, train
from hod_edge.training.synthesis import Hyperplanes

_RECIPE = Recipe(steps=200, learning_rate=0.2)
_BATCH = 256


class _CrossEntropy(nn.Module):
    def __init__(self, hyperplanes: Hyperplanes) -> None:
        super().__init__()
        self.hyperplanes = hyperplanes

    def forward(self, tangents: Tensor, labels: Tensor, c: float) -> Tensor:
        return nn.functional.cross_entropy(self.hyperplanes(tangents, c), labels)


def fit_classifier(tangents: np.ndarray, labels: np.ndarray, curvature: float) -> Hyperplanes:
    """One hyperplane per class on fixed embeddings, as in the paper. Labels count from 0."""
    embeddings, targets = torch.as_tensor(tangents).float(), torch.as_tensor(labels).long()

    def draw(_: int) -> tuple[Tensor, Tensor, float]:
        batch = torch.randint(len(embeddings), (_BATCH,))
        return embeddings[batch], targets[batch], curvature

    with seeded(_RECIPE.seed):
        hyperplanes = Hyperplanes(embeddings.shape[1], int(targets.max()) + 1)
    train(
        _CrossEntropy(hyperplanes),
        draw,
        _RECIPE,
        learning_rate_scales={"hyperplanes.offsets": 0.05},
    )
    return hyperplanes


@torch.no_grad()
def classify(
    hyperplanes: Hyperplanes, tangents: np.ndarray, curvature: float
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each row's class, and its "energy", "softmax" and "origin" scores (higher: less familiar)."""
    embeddings = torch.as_tensor(tangents).float()
    logits = hyperplanes(embeddings, curvature).double()  # confident softmaxes tie in float32
    scores = {
        "energy": -logits.logsumexp(1),
        "softmax": -logits.log_softmax(1).amax(1),
        "origin": -geometry.norm(embeddings),
    }
    return logits.argmax(1).numpy(), {name: score.numpy() for name, score in scores.items()}
