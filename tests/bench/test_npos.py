import pytest
import torch
from study.controls import SphericalHead
from study.npos import Cider, Npos, SynthesisSizes, synthesise
from torch import nn
from torch.nn.functional import normalize

from hod_edge.training.loop import seeded

SIZES = SynthesisSizes(queue=100, neighbour=30, boundary=20, candidates=60, kept=20)


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0):
        yield


def test_ciders_loss_is_that_of_a_row_by_row_moving_average():
    cider = Cider(nn.Identity(), SphericalHead(8, 5), 0.1, dim=5, classes=4)
    features, labels = torch.randn(30, 8), torch.randint(3, (30,))
    cider.prototypes = normalize(torch.randn(4, 5))
    embeddings, prototypes = cider.head(features).detach(), cider.prototypes.clone()
    for embedding, label in zip(embeddings, labels, strict=True):
        prototypes[label] = 0.95 * prototypes[label] + 0.05 * embedding
    prototypes = normalize(prototypes)
    compactness = nn.functional.cross_entropy(embeddings @ prototypes.T / 0.1, labels)
    others = (prototypes @ prototypes.T / 0.1)[~torch.eye(4, dtype=torch.bool)].view(4, 3)
    expected = compactness + 0.5 * others.exp().mean(1).log().mean()
    torch.testing.assert_close(cider(features, labels, 0), expected)
    torch.testing.assert_close(cider.prototypes, prototypes)


def test_each_queue_holds_the_latest_features_of_its_class():
    sizes = SynthesisSizes(queue=3)
    npos = Npos(None, SphericalHead(1, 2), 0.1, dim=2, classes=2, width=1, start=0, sizes=sizes)
    npos.remember(torch.tensor([[1.0], [-1.0], [2.0]]), torch.tensor([0, 1, 0]))
    npos.remember(torch.tensor([[3.0], [4.0], [-2.0]]), torch.tensor([0, 0, 1]))
    assert npos.queues[..., 0].tolist() == [[4, 2, 3], [-1, -2, 0]]


def test_a_class_gives_outliers_once_its_queue_is_full():
    npos = Npos(None, SphericalHead(4, 2), 0.1, dim=2, classes=2, width=4, start=0, sizes=SIZES)
    labels, counts = torch.tensor([0] * 60 + [1] * 30), []
    for step in range(4):
        npos.loss(torch.randn(90, 4), labels, step)
        counts.append(npos.synthesised.item())
    assert counts == [0, 20, 40, 80]


def test_outliers_lie_beyond_the_edge_of_their_own_class():
    queues = torch.eye(2, 16)[:, None] + 0.1 * torch.randn(2, 100, 16)
    outliers = synthesise(queues, SIZES)

    def remoteness(features):
        return torch.cdist(normalize(features, dim=2), normalize(queues, dim=2)).kthvalue(30).values

    assert (remoteness(outliers).amin(1) > remoteness(queues).quantile(0.9, dim=1)).all()
    assert outliers.mean(1)[:, :2].argmax(1).tolist() == [0, 1]
