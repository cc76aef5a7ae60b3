"""The network that a default fit ships: a frozen backbone, pooling, a head and a whitening."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from hod_edge.training.backbones import Backbone


class Pooled(nn.Module):
    """Images in [0, 1] -> one centred vector of features from several depths.

    Early stages see the texture and colour that tell look-alikes apart, and the last one sees what
    a thing is. Averaging an early stage again over the middle of the frame keeps a trace of layout.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, images: Tensor) -> Tensor:
        return self.standardise(self.pool(images))

    def pool(self, images: Tensor) -> list[Tensor]:
        *early, last = self.backbone(images)
        groups = []
        for stage in early[-3:]:
            side = int(stage.shape[2])
            middle = slice(side // 4, side - side // 4)
            groups += [stage.mean((2, 3)), stage[:, :, middle, middle].mean((2, 3))]
        # The last stage's length says how sure ImageNet would be, not how familiar the frame is.
        return [*groups, nn.functional.normalize(last.mean((2, 3)), dim=1)]

    def standardise(self, groups: list[Tensor]) -> Tensor:
        return (torch.cat(groups, dim=1) - self.mean) * self.scale

    @torch.no_grad()
    def pool_all(self, batches: Iterable[Tensor]) -> list[Tensor]:
        return [torch.cat(group) for group in zip(*map(self.pool, batches), strict=True)]

    def adapt(self, groups: list[Tensor]) -> None:
        """Centre on these training features and give each group a mean variance of 1.

        One scale per channel would blow up the channels that these images happen to leave quiet.
        """
        self.mean = torch.cat(groups, dim=1).mean(0)
        scales = [(group.var(0).mean() + 1e-12).rsqrt().expand(group.shape[1]) for group in groups]
        self.scale = torch.cat(scales)


class Encoder(nn.Module):
    """Images in [0, 1] -> the head's tangents, and the novelty coordinate's features if any."""

    def __init__(self, pooled: nn.Module, head: nn.Module, whitening: nn.Module | None) -> None:
        super().__init__()
        self.pooled, self.head, self.whitening = pooled, head, whitening

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features = self.pooled(images)
        if self.whitening is None:
            return (self.head(features),)
        return self.head(features), self.whitening(features)
