"""Losses, as stateless functions."""

import torch
from torch import Tensor


def contrastive_loss(distances: Tensor, labels: Tensor, temperature: Tensor | float) -> Tensor:
    """The supervised contrastive loss (Khosla et al. 2020) on distances: the HOD paper's Eq. 7.

    For anchor i, the mean over the others p of its class of
    ``-log(exp(-d_ip / t) / sum_{a != i} exp(-d_ia / t))``.

    `distances` (n, n) come from `Head.distances`. The result is the mean over anchors, where the
    paper prints a sum. A row alone in its class is no anchor but still a negative.
    """
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    positives = (labels[:, None] == labels).logical_xor_(itself).to(distances.dtype)
    counts = positives.sum(1)
    # Finite, since 0 * -inf is NaN.
    logits = (distances * (-1 / temperature)).masked_fill(itself, -1e30)
    losses = -(logits.log_softmax(1) * positives).sum(1) / counts.clamp_min(1)
    return losses.sum() / (counts > 0).sum().clamp_min(1)
