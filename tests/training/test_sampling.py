import pytest
import torch

from hod_edge.training.sampling import Pool


def test_pairs_share_a_class_and_rare_classes_get_more_than_their_share():
    torch.manual_seed(0)
    classes = torch.tensor([7] * 900 + [-2] * 100)[torch.randperm(1000)]
    rows, drawn = Pool(torch.arange(1000), classes, pairs=20_000).draw()
    assert torch.equal(classes[rows], drawn)
    assert torch.equal(*drawn.chunk(2))
    assert len(rows.chunk(2)[1].unique()) == 1000
    assert (drawn == -2).float().mean() == pytest.approx(10 / (10 + 30), abs=0.01)
