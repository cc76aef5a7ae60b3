import numpy as np
import onnx
import pytest
import torch
from torch import nn

from hod_edge.backends.cpu import CpuEncoder
from hod_edge.training.export import export_graph


class Stem(nn.Module):
    def __init__(self, groups):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Conv2d(3, 6, 3, padding=1, groups=groups)
        self.mean, self.std = torch.rand(2, 1, 3, 1, 1) / 2 + 0.2

    def forward(self, images):
        maps = self.layer((images - self.mean) / self.std)
        return {"head": nn.functional.avg_pool2d(maps, 2, ceil_mode=True).flatten(1)}


@pytest.mark.parametrize(
    ("groups", "width", "left"),
    [(1, 12, set()), (1, 11, {"AveragePool"}), (3, 12, {"Div"})],
)
def test_the_outputs_stay_the_same_up_to_the_border(photo_crops, groups, width, left):
    network, images = Stem(groups), photo_crops("flower", 3)[:, :8, :width].copy()
    graph = export_graph(network, (8, width))
    kinds = {node.op_type for node in onnx.load_from_string(graph).graph.node}
    assert kinds & {"AveragePool", "Div"} == left
    expected = network(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)["head"].detach()
    np.testing.assert_allclose(CpuEncoder(graph)(images).head, expected, atol=1e-5)
