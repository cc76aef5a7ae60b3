import pytest
import torch

from hod_edge.training.whitening import Whitening


@pytest.mark.parametrize(("rows", "width", "count"), [(200, 300, 5), (9, 300, 1), (200, 40, 3)])
def test_decoys_add_outputs_and_change_no_distance_to_a_class(rows, width, count):
    torch.manual_seed(0)
    classes = torch.arange(rows) % count
    features = torch.randn(rows, width) + 3 * torch.randn(count, width)[classes]
    features -= features.mean(0)
    means = torch.stack([features[classes == c].mean(0) for c in range(count)])
    strangers = 2 * torch.randn(60, width)

    def whitening(decoys):
        torch.manual_seed(1)
        return Whitening(features, classes, decoys)

    plain, wider = whitening(None), whitening(strangers[:30])
    assert wider.basis.shape[1] == min(plain.basis.shape[1] + 24, width)
    distances = (torch.cdist(each(strangers), each(means)) for each in (plain, wider))
    torch.testing.assert_close(*distances, rtol=0.02, atol=0.02)
