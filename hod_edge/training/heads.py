"""Heads turn backbone features (n, width) into embeddings (n, dim) and measure between them."""

import math

import torch
from torch import Tensor, nn

from hod_edge import geometry

TINY = 1e-12  # keeps the gradient of the square root finite between identical rows


class Scalar(nn.Module):
    """A positive number: fixed, or learned strictly within `limits` on a logarithmic scale."""

    def __init__(self, value: float, limits: tuple[float, float] | None = None) -> None:
        super().__init__()
        self.low, self.high = limits or (value, value)
        logit = math.log(math.log(value / self.low) / math.log(self.high / value)) if limits else 0
        # A sigmoid, because a clamped parameter that reaches its limit gets no gradient back.
        self.logit = nn.Parameter(torch.tensor(float(logit)), requires_grad=limits is not None)

    def forward(self) -> Tensor:
        return self.low * torch.exp(math.log(self.high / self.low) * self.logit.sigmoid())


class Head(nn.Module):
    """An MLP with `hidden` units, or with `hidden=0` a linear map without bias.

    A subclass gives the geometry. `learn_scale` multiplies the output by a learned factor, which
    starts at ``dim ** -0.5`` and stays under 1.
    """

    def __init__(
        self, width: int, dim: int, *, hidden: int = 256, learn_scale: bool = False
    ) -> None:
        super().__init__()
        self.layers = (
            nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, dim))
            if hidden
            else nn.Linear(width, dim, bias=False)
        )
        self.scale = Scalar(max(dim, 2) ** -0.5, (1e-3, 1.0)) if learn_scale else Scalar(1.0)

    def forward(self, features: Tensor) -> Tensor:
        # Under autocast only the layers run in low precision.
        return self.layers(features).float() * self.scale()

    def distances(self, embeddings: Tensor) -> Tensor:
        """Between all rows, (n, dim) -> (n, n), with finite gradients everywhere."""
        raise NotImplementedError


class LorentzHead(Head):
    """Tangent vectors at the origin of hyperbolic space, with a radius under `max_radius`.

    Encoder noise grows as the sinh of the radius: about 5 suits FP16 and 3 suits INT8.
    `curvature()` gives c as a 0-d tensor. A learned one stays within 0.1 and 10.
    """

    def __init__(
        self,
        width: int,
        dim: int,
        *,
        hidden: int = 256,
        learn_scale: bool = False,
        curvature: float = 1.0,
        learn_curvature: bool = False,
        max_radius: float = 5.0,
    ) -> None:
        super().__init__(width, dim, hidden=hidden, learn_scale=learn_scale)
        self.curvature = Scalar(curvature, (0.1, 10.0) if learn_curvature else None)
        self.max_radius = max_radius

    def forward(self, features: Tensor) -> Tensor:
        return geometry.bound_radius(super().forward(features), self.max_radius, self.curvature())

    def distances(self, embeddings: Tensor) -> Tensor:
        return lorentz_distances(embeddings, self.curvature())


def lorentz_distances(tangents: Tensor, c: Tensor | float = 1.0) -> Tensor:
    """Eq. 2 between all rows, (n, dim) -> (n, n), in float32.

    `geometry.pairwise_distance` would need n x n x dim of memory, forwards and backwards. One
    matrix product does instead: in float64 its cancellation is harmless up to a radius of 10.
    """
    # Filled on the device: a copy from the host cannot be part of a CUDA graph.
    c = c.double() if isinstance(c, Tensor) else tangents.new_full((), c, dtype=torch.float64)
    points = geometry.exp_origin(tangents.double() * c.sqrt())  # rescaled to curvature 1
    mirrored = torch.cat([points[:, :1], -points[:, 1:]], dim=1)
    excess = (points @ mirrored.T - 1).float().clamp_min(TINY)  # cosh(d) - 1
    return torch.log1p(excess + torch.sqrt(excess * (excess + 2))) * c.rsqrt().float()
