"""The network that a fit ships: a backbone, and after it heads for the frame and its patches."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from hod_edge.training.backbones import Backbone, last_mean
from hod_edge.training.whitening import Whitening


class Network(nn.Module):
    """Images in [0, 1] -> the graph's outputs by name, from one pass of the backbone."""

    def __init__(
        self,
        backbone: Backbone,
        pool: Callable[[list[Tensor]], Tensor],
        top: "Top",
        patch_head: nn.Module,
    ) -> None:
        super().__init__()
        self.backbone, self.pool, self.top, self.patch_head = backbone, pool, top, patch_head

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.backbone(images)
        return self.top(self.pool(maps.frame)) | {"patches": self.patch_head(maps.patch)}


def pooled(maps: list[Tensor]) -> Tensor:
    return torch.cat(pooled_parts(maps), dim=1)


def pooled_parts(maps: list[Tensor]) -> list[Tensor]:
    """Statistics of the feature maps at several depths, each (n, channels).

    The last stage sees what a thing is. The earlier ones see the texture, colour and layout that
    tell look-alikes apart, so each gives its mean, its spread and its mean over the frame's middle.
    """
    # The last stage's length says how sure ImageNet would be, not how familiar the frame is.
    parts = [functional.normalize(last_mean(maps), dim=1)]
    for stage in maps[:-1]:
        rows, columns = (slice(n // 4, n - n // 4) for n in map(int, stage.shape[2:]))
        mean = stage.mean((2, 3))
        centred = stage - mean[:, :, None, None]
        spread = (centred * centred).mean((2, 3)).sqrt()
        parts += [mean, spread, stage[:, :, rows, columns].mean((2, 3))]
    return parts


def descriptors(stages: list[Tensor], smooth: bool) -> Tensor:
    """The stages side by side on the last one's grid, (n, width, rows, columns).

    Finer stages are averaged down, and the others smoothed, so that a cell depends less on where
    exactly an edge falls. The padding is zero, which quietens the noisy cells of the border.
    """
    (rows, columns), parts = map(int, stages[-1].shape[2:]), []
    for stage in stages:
        channels, step = int(stage.shape[1]), round(int(stage.shape[2]) / rows)
        if step > 1:
            stage = functional.avg_pool2d(stage, step, ceil_mode=True)
            if stage.shape[2:] != (rows, columns):  # the backbone rounded down
                stage = stage[..., :rows, :columns]
        elif smooth:
            taps = torch.tensor([0.25, 0.5, 0.25])
            kernels = torch.outer(taps, taps).repeat(channels, 1, 1, 1)
            stage = functional.conv2d(stage, kernels, padding=1, groups=channels)
        parts.append(stage)
    return torch.cat(parts, dim=1)


class Standardise(nn.Module):
    """Centres pooled vectors on the training images', and scales those to a mean variance of 1.

    Each part has one scale, since one per channel would blow up the channels that these images
    happen to leave quiet. The first part, the last stage's, weighs as much as all the others.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, training: Tensor, widths: Sequence[int]) -> None:
        super().__init__()
        variances = training.var(0).split(list(widths))
        scale = torch.cat([(part.mean() + 1e-12).rsqrt().expand(len(part)) for part in variances])
        for part in scale.tensor_split([widths[0]]):
            part /= (2 * len(part) / len(scale)) ** 0.5
        self.register_buffer("mean", training.mean(0))
        self.register_buffer("scale", scale)

    def forward(self, pooled: Tensor) -> Tensor:
        return (pooled - self.mean) * self.scale


class Dampen(nn.Module):
    """Shrinks the directions that nuisance moves images in, if they hardly vary otherwise.

    A fixed camera's frames can differ so little that saving one as a JPEG would count as a change.
    Along each principal axis of the `moves`, the gain is a Wiener filter's: v / (v + 100 m), for
    the training images' variance v and the moves' mean square m.
    """

    axes: Tensor
    losses: Tensor

    def __init__(self, training: Tensor, moves: Tensor, directions: int) -> None:
        super().__init__()
        _, lengths, axes = torch.linalg.svd(moves, full_matrices=False)
        noise = 100 * lengths[:directions].square() / len(moves)
        self.register_buffer("axes", axes[:directions].contiguous())
        self.register_buffer("losses", noise / (noise + (training @ self.axes.T).var(0) + 1e-12))

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors - (vectors @ self.axes.T * self.losses) @ self.axes


class Top(nn.Module):
    """Pooled vectors -> the head's tangents, and the novelty coordinate's features if any."""

    def __init__(
        self, body: nn.Module, head: nn.Module, whitening: Whitening | None = None
    ) -> None:
        super().__init__()
        self.body, self.head, self.whitening = body, head, whitening

    def forward(self, inputs: Tensor) -> dict[str, Tensor]:
        vectors = self.body(inputs)
        outputs = {"head": self.head(vectors)}
        return outputs | {"features": self.whitening(vectors)} if self.whitening else outputs
