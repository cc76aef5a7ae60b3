"""The low-rank whitening whose output the novelty coordinate is computed from."""

import torch
from torch import Tensor, nn

_NUISANCE = 96  # directions in which a class varies most
_BETWEEN = 63  # directions in which class means differ, at most
_FOREIGN = 24  # further directions, in which decoys vary most
_SHRINKAGE = 0.2  # of the mean variance
_LENGTH_POWER = 0.25


class Whitening(nn.Module):
    """Centred features (n, width) -> (n, rank), in which to measure distances to the class means.

    The covariance within classes is taken as a few strong directions over an even floor. Beside
    those, the outputs span the class means, and the last one is the length of all that is left. A
    full whitening matrix would outweigh the bank thirtyfold and detects no better.

    Lengths are then compressed. A look-alike differs from its class in direction, while an odd
    picture of a known thing mostly differs in length. What is left still gives wrong scenes away.
    """

    basis: Tensor
    gains: Tensor

    def __init__(self, features: Tensor, classes: Tensor, decoys: Tensor | None = None) -> None:
        """`features` have mean zero, and `classes` count from 0.

        The features of `decoys` change no distance to a class mean. They add outputs in which
        strangers differ from each other, which a class taught later needs to keep the rest out.
        """
        super().__init__()
        means = torch.stack([features[classes == c].mean(0) for c in classes.unique()])
        residuals = features - means[classes]
        nuisance, variances = _principal_axes(residuals, min(_NUISANCE, len(features) // 4))
        between, _ = _principal_axes(means, min(_BETWEEN, len(means) - 1))
        # QR leaves the leading columns' directions as they are.
        basis = torch.linalg.qr(torch.cat([nuisance, between], dim=1)).Q
        if decoys is not None:
            foreign, _ = _principal_axes(decoys - decoys @ basis @ basis.T, _FOREIGN)
            basis = torch.linalg.qr(torch.cat([basis, foreign], dim=1)).Q
        self.register_buffer("basis", basis)
        floor = _SHRINKAGE * residuals.square().mean() + 1e-6
        variances = nn.functional.pad(variances, (0, self.basis.shape[1] + 1 - len(variances)))
        self.register_buffer("gains", (floor / (variances + floor) / features.shape[1]).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        along = features @ self.basis
        rest = features.square().sum(1, keepdim=True) - along.square().sum(1, keepdim=True)
        whitened = torch.cat([along, rest.clamp_min(0).sqrt()], dim=1) * self.gains
        squared_lengths = whitened.square().sum(1, keepdim=True) + 1e-12
        return whitened * squared_lengths ** ((_LENGTH_POWER - 1) / 2)


def _principal_axes(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` strongest directions (width, count) of centred rows, and their variances."""
    _, lengths, axes = torch.svd_lowrank(rows, q=min(count + 16, *rows.shape), niter=4)
    return axes[:, :count], lengths[:count].square() / len(rows)
