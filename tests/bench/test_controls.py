import numpy as np
import pytest
import torch
from study.controls import CurvedHead, EuclideanHead, SphericalHead

from hod_edge.training.losses import contrastive_loss


def test_the_controls_measure_straight_lines_and_great_circles():
    points = torch.tensor([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]])
    assert EuclideanHead(2, 2).distances(points)[0, 1:].tolist() == pytest.approx([2**0.5, 2])
    arcs = SphericalHead(2, 2).distances(points)[0, 1:]
    assert arcs.tolist() == pytest.approx([np.pi / 2, np.pi], abs=0.005)


@pytest.mark.parametrize("kind", [CurvedHead, EuclideanHead, SphericalHead])
@pytest.mark.parametrize(
    "labels", [[0, 0, 1, 1, 1], [0, 1, 2, 3, 4]], ids=["pairs", "no positives"]
)
def test_gradients_are_finite_for_zero_equal_and_opposite_rows(kind, labels):
    torch.manual_seed(0)
    head, row = kind(4, 3, hidden=0, learn_scale=True), torch.randn(4)
    embeddings = head(torch.stack([row, row, -row, torch.zeros(4), 1e4 * row]))
    loss = contrastive_loss(head.distances(embeddings), torch.tensor(labels), 0.07)
    loss.backward()
    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in head.parameters() if p.requires_grad)
