"""The network that a default fit ships: a backbone, pooling, a head and a whitening."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from hod_edge.training.backbones import Backbone
from hod_edge.training.novelty import Whitening


class Pooled(nn.Module):
    """Images in [0, 1] -> one centred vector of features from several depths.

    The last stage sees what a thing is. The earlier ones see the texture, colour and layout that
    tell look-alikes apart, so each gives its mean, its spread and its mean over the frame's middle.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, images: Tensor) -> Tensor:
        return (torch.cat(self._groups(images), dim=1) - self.mean) * self.scale

    def adapt(self, batches: Iterable[Tensor]) -> Tensor:
        """Centre on these training images, scale to a mean variance of 1, and encode them.

        Each group has one scale, since one per channel would blow up the channels that these images
        happen to leave quiet. The last stage weighs as much as all the others together.
        """
        groups = [torch.cat(group) for group in zip(*map(self._groups, batches), strict=True)]
        features = torch.cat(groups, dim=1)
        scales = [(group.var(0).mean() + 1e-12).rsqrt().expand(group.shape[1]) for group in groups]
        self.mean, self.scale = features.mean(0), torch.cat(scales)
        for part in self.scale.tensor_split([groups[0].shape[1]]):
            part /= (2 * len(part) / len(self.scale)) ** 0.5
        return features.sub_(self.mean).mul_(self.scale)

    def _groups(self, images: Tensor) -> list[Tensor]:
        *early, last = self.backbone(images)
        # The last stage's length says how sure ImageNet would be, not how familiar the frame is.
        groups = [nn.functional.normalize(last.mean((2, 3)), dim=1)]
        for stage in early:
            side = int(stage.shape[2])
            middle = slice(side // 4, side - side // 4)
            mean = stage.mean((2, 3))
            centred = stage - mean[:, :, None, None]
            spread = (centred * centred).mean((2, 3)).sqrt()
            groups += [mean, spread, stage[:, :, middle, middle].mean((2, 3))]
        return groups


class Encoder(nn.Module):
    """Images in [0, 1] -> the head's tangents, and the novelty coordinate's features if any."""

    def __init__(self, body: nn.Module, head: nn.Module, whitening: Whitening | None) -> None:
        super().__init__()
        self.body, self.head, self.whitening = body, head, whitening

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features = self.body(images)
        if self.whitening is None:
            return (self.head(features),)
        return self.head(features), self.whitening(features)
