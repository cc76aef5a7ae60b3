import pytest
import torch

from hod_edge import geometry
from hod_edge.training.loop import seeded
from hod_edge.training.synthesis import synthesise, wrapped_gaussian


@pytest.mark.parametrize("length", [0, 1, 4])
def test_the_wrapped_gaussian_is_as_wide_wherever_it_stands(length):
    centre = torch.tensor([[0.6, 0.0, 0.8]]) * length
    with seeded(0):
        samples = wrapped_gaussian(centre, 0.05, 4000, 2.0)[0]
    spread = geometry.distance(samples.double(), centre.double(), 2.0).square().mean()
    assert spread.item() == pytest.approx(3 * 0.05**2, rel=0.05)


def test_outliers_lie_just_inside_the_row_nearest_the_origin():
    with seeded(0):
        tangents = torch.cat([2 + torch.rand(9, 4), torch.full((1, 4), 0.5)])
        outliers, accepted = synthesise(tangents, 0.01, 1.0)
    assert accepted.all()
    assert geometry.distance(outliers, tangents[-1]).max() < 0.05
    assert ((geometry.norm(outliers) < 1) & (geometry.norm(outliers) > 0.99)).all()


def test_nothing_is_accepted_around_the_origin():
    assert not synthesise(torch.zeros(10, 4), 0.01, 1.0)[1].any()
