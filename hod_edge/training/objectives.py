"""An encoder and a head under the supervised contrastive loss, for one process or several."""

from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from hod_edge.training.distributed import gather
from hod_edge.training.heads import Head, Scalar
from hod_edge.training.losses import contrastive_loss

HeadT = TypeVar("HeadT", bound=Head)


class Objective(nn.Module, Generic[HeadT]):
    """An encoder and a head, with a loss on the batch of all processes together."""

    changes_at: tuple[int, ...] = ()  # the steps at which the loss takes another form

    def __init__(self, encoder: nn.Module, head: HeadT) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        features = gather(self.encoder(inputs).float())
        with torch.autocast(features.device.type, enabled=False):
            return self.loss(features, gather(labels), step)

    def loss(self, features: Tensor, labels: Tensor, step: int) -> Tensor:
        raise NotImplementedError


class Contrastive(Objective[HeadT]):
    """`contrastive_loss` in the head's geometry, with a temperature learned from `temperature`."""

    def __init__(self, encoder: nn.Module, head: HeadT, temperature: float) -> None:
        super().__init__(encoder, head)
        self.temperature = Scalar(temperature, (0.01, 10.0))

    def loss(self, features: Tensor, labels: Tensor, step: int) -> Tensor:
        return self.contrast(self.head(features), labels)

    def contrast(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        return contrastive_loss(self.head.distances(embeddings), labels, self.temperature())
