"""Pretrained networks from timm, torchvision or a file, as a list of feature maps."""

import inspect
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
import torchvision
from torch import Tensor, nn

from hod_edge.errors import HodError
from hod_edge.frames.resize import Shape

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_STAGES = 6
_PATCH_STRIDE = 16
_PATCH_DEPTHS = (0.4, 0.67)  # of a network whose stages all have one stride
_WEIGHT_FILES = (".bin", ".pt", ".pth", ".safetensors")


class Maps(NamedTuple):
    """Feature maps, (n, channels, rows, columns), from early to late."""

    frame: list[Tensor]  # for the embedding of the whole frame
    patch: list[Tensor]


class Backbone(nn.Module):
    """Images in [0, 1], (n, 3, *shape) -> `Maps`.

    With `cut`, the patch stages serve the frame too, and no later one is computed.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, stages: nn.Module, shape: Shape, cut: bool = False) -> None:
        super().__init__()
        self.name, self.stages, self._cut = name, stages, cut
        inputs = getattr(stages, "inputs", _IMAGENET)
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(inputs[key]).view(1, 3, 1, 1))
        self.eval().requires_grad_(False).to(memory_format=torch.channels_last)
        strides = [shape[0] / each.shape[2] for each in stages(torch.zeros(1, 3, *shape))]
        self.is_isotropic = strides.count(strides[0]) > len(strides) / 2  # as a transformer is
        self._patch_stages = _patch_stages(strides, self.is_isotropic)

    def forward(self, images: Tensor) -> Maps:
        count = self._patch_stages[-1] + 1 if self._cut else None
        maps = self.stages((images - self.mean) / self.std, count)
        patch = [maps[stage] for stage in self._patch_stages]
        return Maps(patch if self._cut else maps[1:][-_STAGES:], patch)  # never the stem

    @property
    def has_batch_norms(self) -> bool:
        return any(isinstance(layer, nn.BatchNorm2d) for layer in self.modules())

    def summary(self, images: Tensor) -> Tensor:
        """The usual feature of an image: the mean of the last map."""
        return last_mean(self(images).frame)


def last_mean(maps: list[Tensor]) -> Tensor:
    return maps[-1].mean((2, 3))


def pretrained_backbone(source: str, shape: Shape, cut: bool = False) -> Backbone:
    """`source` is a timm name, a torchvision name, or a weights file named after either.

    Such a file might be resnet18.a1_in1k.safetensors or mobilenet_v3_large-5c1a4163.pth.
    """
    file = Path(source) if source.endswith(_WEIGHT_FILES) else None
    if file and not file.is_file():
        raise HodError(f"The backbone's weights file {file} does not exist.")
    name = re.sub(r"-[0-9a-f]{8,}$", "", file.stem) if file else source
    try:
        stages = _load(name, file, shape)
    except HodError:
        raise
    except Exception as error:  # the libraries, and the clients under them, share no base
        raise HodError(
            f"Cannot load the backbone {source}: {str(error).splitlines()[0]} Check the name; "
            "without a network, give a weights file as the backbone."
        ) from error
    return Backbone(name, stages, shape, cut)


def _patch_stages(strides: list[float], is_isotropic: bool) -> list[int]:
    """Middle stages: earlier ones see only edges, and later ones only what ImageNet asks about."""
    if is_isotropic:
        return [round(depth * strides.count(strides[0])) for depth in _PATCH_DEPTHS]
    coarsest = min(strides, key=lambda stride: abs(math.log(stride / _PATCH_STRIDE)))
    return [n for n, stride in enumerate(strides) if coarsest / 2.5 < stride <= coarsest]


def _load(name: str, file: Path | None, shape: Shape) -> nn.Module:
    if timm.is_model(name):
        overlay = {"file": str(file), "custom_load": False} if file else None
        fixed = timm.get_pretrained_cfg_value(name, "fixed_input_size")
        sized: dict[str, Any] = {"img_size": shape} if fixed else {}
        return TimmStages(
            timm.create_model(name, True, pretrained_cfg_overlay=overlay, num_classes=0, **sized)
        )
    if name in torchvision.models.list_models(torchvision.models):
        network = torchvision.models.get_model(name, weights=None if file else "DEFAULT")
        if file:
            network.load_state_dict(timm.models.load_state_dict(str(file)))
        return _TorchvisionStages(network)
    raise HodError(
        f"{name!r} is not a timm or torchvision model. Give such a name, or a weights file named "
        "after one, such as resnet18.a1_in1k.safetensors."
    )


class TimmStages(nn.Module):
    """Gives the first `count` feature maps, or all. `inputs` holds the pixels' mean and std."""

    def __init__(self, network: Any, inputs: dict[str, Any] | None = None) -> None:
        super().__init__()
        if not hasattr(network, "forward_intermediates"):
            raise HodError("timm does not expose this model's stages. Choose another backbone.")
        self.network, self.inputs = network, inputs or network.pretrained_cfg
        wanted = {
            "extra_blocks": True,  # or MobileNets would show only one stage at each resolution
            "return_prefix_tokens": getattr(network, "global_pool", None) == "token",
        }
        accepted = inspect.signature(network.forward_intermediates).parameters
        self.options = {name: value for name, value in wanted.items() if name in accepted}

    def forward(self, images: Tensor, count: int | None = None) -> list[Tensor]:
        first = {"indices": list(range(count)), "stop_early": True} if count else {}
        stages = self.network.forward_intermediates(
            images, norm=True, intermediates_only=True, **self.options, **first
        )
        if not self.options.get("return_prefix_tokens"):
            return stages
        # Such a transformer was trained to say what it sees in its class token.
        maps, tokens = zip(*stages, strict=True)
        return [*maps, tokens[-1][:, 0, :, None, None]]


class _TorchvisionStages(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        children = dict(network.named_children())
        if "features" in children:
            self.layers = nn.ModuleList(children["features"].children())
        elif "avgpool" in children:
            self.layers = nn.ModuleList(list(children.values())[: list(children).index("avgpool")])
        else:
            raise HodError("This torchvision model has no plain stages. Use its timm name.")

    def forward(self, images: Tensor, count: int | None = None) -> list[Tensor]:
        maps = {}
        for layer in self.layers:
            images = layer(images)
            maps[tuple(map(int, images.shape[1:]))] = images  # the last of each shape
        return list(maps.values())[:count]
