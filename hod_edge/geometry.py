"""The Lorentz model of hyperbolic space, as stateless functions of NumPy arrays or torch tensors.

A *point* is ``[time, space...]`` with ``<x, x> = -1/c``, where ``c > 0`` and the sectional
curvature is ``-c``. A *tangent* is the space part ``v`` of a tangent vector at the origin, and
stands for the point ``exp_origin(v)``. Its *radius* is ``r = sqrt(c) |v|``. Embeddings are kept as
tangents, because points lose their precision as ``cosh(r)`` grows.

The last axis holds coordinates and leading axes broadcast. ``c`` is a float or a 0-d tensor.
Equation numbers are those of "Hyperbolic Metric Learning for Visual Outlier Detection".
"""

import sys
from typing import Any

import numpy as np

Array = Any  # numpy.ndarray or torch.Tensor; results have the type of the arguments

# Under every square root, so that 0/0 and the gradient at zero are finite. Normal in float32.
_TINY = 1e-30


def _library(array: Array) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def norm(vectors: Array) -> Array:
    """Euclidean length, (..., n) -> (...). Never quite zero, so it is safe to divide by."""
    return ((vectors * vectors).sum(-1) + _TINY) ** 0.5


def radius(tangents: Array, c: Array = 1.0) -> Array:
    """Distance from the origin in units of the curvature, (..., n) -> (...)."""
    return c**0.5 * norm(tangents)


def bound_radius(tangents: Array, limit: float, c: Array = 1.0) -> Array:
    """Shrink tangents smoothly to a radius under `limit`. Short ones barely move."""
    share = radius(tangents, c)[..., None] / limit
    return tangents * (_library(tangents).tanh(share) / share)


def inner(x: Array, y: Array) -> Array:
    """Lorentz product (Eq. 1), (..., n + 1) -> (...)."""
    return (x[..., 1:] * y[..., 1:]).sum(-1) - x[..., 0] * y[..., 0]


def exp_origin(tangents: Array, c: Array = 1.0) -> Array:
    """Tangents (..., n) -> points (..., n + 1): Eq. 5 at the origin."""
    xp = _library(tangents)
    r = radius(tangents, c)[..., None]
    return xp.concatenate([xp.cosh(r) / c**0.5, tangents * (xp.sinh(r) / r)], axis=-1)


def log_origin(points: Array, c: Array = 1.0) -> Array:
    """Points (..., n + 1) -> tangents (..., n): Eq. 6 at the origin."""
    space = points[..., 1:]
    sinh_r = radius(space, c)[..., None]
    return space * (_library(points).arcsinh(sinh_r) / sinh_r)


def project(base: Array, vectors: Array, c: Array = 1.0) -> Array:
    """The part of `vectors` (..., n + 1) that is tangent at the point `base` (Eq. 4)."""
    return vectors + c * inner(base, vectors)[..., None] * base


def _lorentz_radius(vectors: Array, c: Array) -> Array:
    # Rounding can make the square of a short tangent vector negative.
    return (c * inner(vectors, vectors).clip(0, None)[..., None] + _TINY) ** 0.5


def exp_map(base: Array, vectors: Array, c: Array = 1.0) -> Array:
    """The point reached from `base` along `vectors` (..., n + 1), tangent there (Eq. 5)."""
    xp = _library(base)
    r = _lorentz_radius(vectors, c)
    return xp.cosh(r) * base + xp.sinh(r) / r * vectors


def log_map(base: Array, points: Array, c: Array = 1.0) -> Array:
    """The inverse of `exp_map`: Eq. 6, with the direction that its printed form leaves out."""
    direction = project(base, points, c)
    sinh_r = _lorentz_radius(direction, c)
    return direction * (_library(base).arcsinh(sinh_r) / sinh_r)


def transport_from_origin(base: Array, tangents: Array, c: Array = 1.0) -> Array:
    """Carry tangents (..., n) along the geodesic to the point `base`: (..., n + 1)."""
    time, space = base[..., :1], base[..., 1:]
    along = c**0.5 * (space * tangents).sum(-1)[..., None]
    moved = tangents + along / (c**-0.5 + time) * space
    return _library(base).concatenate([along, moved], axis=-1)


def poincare(tangents: Array, c: Array = 1.0) -> tuple[Array, Array]:
    """Positions ``u`` (..., n) in the unit ball and weights ``w = 1 / (1 - |u|^2)`` (...)."""
    xp = _library(tangents)
    r = radius(tangents, c)
    return tangents * (c**0.5 * xp.tanh(r / 2) / r)[..., None], xp.cosh(r / 2) ** 2


def distance(a: Array, b: Array, c: Array = 1.0) -> Array:
    """Geodesic distance between tangents (..., n) -> (...).

    Equal to Eq. 2, whose ``acosh(-c <x, y>)`` cancels: in float32 it is 100% wrong for neighbours
    at radius 6. This uses ``sinh(sqrt(c) d / 2) = |u - u'| sqrt(w w')``.
    """
    (u, w), (other_u, other_w) = poincare(a, c), poincare(b, c)
    return 2 / c**0.5 * _library(a).arcsinh(norm(u - other_u) * (w * other_w) ** 0.5)


def pairwise_distance(a: Array, b: Array, c: Array = 1.0) -> Array:
    """Tangents (m, n) and (k, n) -> distances (m, k). Takes m x k x n of memory."""
    return distance(a[:, None], b[None], c)


def hyperplane_logits(
    tangents: Array, orientations: Array, offsets: Array, c: Array = 1.0
) -> Array:
    """Signed distances to k hyperplanes, times the length of each orientation (Eq. 10 to 12).

    `orientations` is (k, n), `offsets` (k,) are distances from the origin, the result is (..., k).
    Eq. 12's sign times absolute value is left out: it has no gradient on the hyperplane.
    """
    xp = _library(tangents)
    points, lengths = exp_origin(tangents, c), norm(orientations)
    products = xp.cosh(c**0.5 * offsets) * (points[..., 1:] @ orientations.T) / lengths
    products = products - xp.sinh(c**0.5 * offsets) * points[..., :1]
    return lengths / c**0.5 * xp.arcsinh(c**0.5 * products)
