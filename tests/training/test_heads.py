import io

import numpy as np
import onnxruntime
import pytest
import torch

from hod_edge import geometry
from hod_edge.training.heads import LorentzHead, Scalar, lorentz_distances
from hod_edge.training.loop import seeded
from hod_edge.training.losses import contrastive_loss


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0):
        yield


@pytest.mark.parametrize("r", [0.01, 1, 4, 8])
def test_the_matrix_product_keeps_neighbours_apart(r):
    centre = torch.nn.functional.normalize(torch.randn(1, 16)) * r / 2.5**0.5
    tangents = centre + 0.01 * r / np.sinh(r) * torch.randn(20, 16)
    expected = geometry.pairwise_distance(tangents.double(), tangents.double(), 2.5)
    found = lorentz_distances(tangents, 2.5).double()
    torch.testing.assert_close(found.triu(1), expected.triu(1), rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "labels", [[0, 0, 1, 1, 1], [0, 1, 2, 3, 4]], ids=["pairs", "no positives"]
)
def test_gradients_are_finite_for_zero_equal_and_opposite_rows(labels):
    head, row = LorentzHead(4, 3, hidden=0, learn_scale=True), torch.randn(4)
    embeddings = head(torch.stack([row, row, -row, torch.zeros(4), 1e4 * row]))
    loss = contrastive_loss(head.distances(embeddings), torch.tensor(labels), 0.07)
    loss.backward()
    assert loss.isfinite()
    assert all(p.grad.isfinite().all() for p in head.parameters() if p.requires_grad)


def test_a_learned_scalar_starts_at_its_value_and_stays_within_limits():
    scalar = Scalar(0.07, (0.01, 10.0))
    assert scalar().item() == pytest.approx(0.07)
    for logit, limit in ((-100.0, 0.01), (100.0, 10.0)):
        scalar.logit.data.fill_(logit)
        assert scalar().item() == pytest.approx(limit)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_exported_head_agrees_and_bounds_the_radius():
    head = LorentzHead(8, 3, curvature=2.0, learn_curvature=True, max_radius=3)
    features, file = torch.randn(5, 8) * torch.logspace(-2, 4, 5)[:, None], io.BytesIO()
    torch.onnx.export(head, (features,), file, input_names=["x"], opset_version=17, dynamo=False)
    (found,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": features.numpy()})
    np.testing.assert_allclose(found, head(features).detach(), atol=1e-5)
    assert geometry.radius(found, 2.0).max() == pytest.approx(3, abs=1e-4)
