"""A backbone whose weights are settled, for the many passes that train what follows it."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from hod_edge.bank.encoding import bulk_encoder, encode_array
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.scoring.outputs import Encode, Outputs
from hod_edge.training.augment import to_float
from hod_edge.training.backbones import Backbone
from hod_edge.training.encoder import descriptors, pooled, pooled_parts
from hod_edge.training.export import export_graph


class Describer:
    """uint8 images (n, *shape, 3) -> the inputs of the heads. Ignored areas are painted first."""

    def __init__(
        self, backbone: Backbone, preprocessing: Preprocessing, device: torch.device
    ) -> None:
        self.smooth, self._preprocessing = not backbone.is_isotropic, preprocessing
        maps = backbone(torch.zeros(1, 3, *preprocessing.shape))
        self.pooled_widths = [part.shape[1] for part in pooled_parts(maps.frame)]
        self.patch_widths = [stage.shape[1] for stage in maps.patch]
        self.grid = maps.patch[-1].shape[2], maps.patch[-1].shape[3]
        if device.type == "cpu":  # where onnxruntime is three times as quick as torch
            self._encode = bulk_encoder(export_graph(_Inputs(backbone), preprocessing.shape))
        else:
            self._encode = torch_encoder(backbone, device)

    def frames(self, images: np.ndarray) -> Tensor:
        """Pooled vectors, (n, width)."""
        return torch.from_numpy(encode_array(self._encode, self._preprocessing.paint(images)).head)

    def patches(self, images: np.ndarray) -> Tensor:
        """Descriptors, (n, rows, columns, width)."""
        outputs = encode_array(self._encode, self._preprocessing.paint(images))
        return torch.from_numpy(outputs.patches)


def torch_encoder(backbone: Backbone, device: torch.device) -> Encode:
    network = _Inputs(copy.deepcopy(backbone)).to(device)

    @torch.no_grad()
    def encode(images: np.ndarray) -> Outputs:
        # The heads must meet the same features in the graph that ships.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            outputs = network(to_float(torch.tensor(images, device=device)))
        return Outputs.named(**{name: values.cpu().numpy() for name, values in outputs.items()})

    return encode


class _Inputs(nn.Module):
    """What each head takes, under the name of what it gives."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.backbone(images)
        patches = descriptors(maps.patch, not self.backbone.is_isotropic)
        return {"head": pooled(maps.frame), "patches": patches.permute(0, 2, 3, 1)}
