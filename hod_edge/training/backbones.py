"""Pretrained networks from timm, torchvision or a file, as a list of feature maps."""

import inspect
import re
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn

from hod_edge.errors import HodError
from hod_edge.frames.resize import Shape

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_STAGES = 6
_WEIGHT_FILES = (".bin", ".pt", ".pth", ".safetensors")


class Backbone(nn.Module):
    """Images in [0, 1], (n, 3, height, width) -> the feature maps of the last few stages.

    `source` is a timm name, a torchvision name, or a weights file named after either, such as
    resnet18.a1_in1k.safetensors or mobilenet_v3_large-5c1a4163.pth.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, source: str, shape: Shape) -> None:
        super().__init__()
        file = Path(source) if source.endswith(_WEIGHT_FILES) else None
        if file and not file.is_file():
            raise HodError(f"The backbone's weights file {file} does not exist.")
        self.name = re.sub(r"-[0-9a-f]{8,}$", "", file.stem) if file else source
        try:
            self.stages = _load(self.name, file, shape)
        except HodError:
            raise
        except Exception as error:  # the libraries, and the clients under them, share no base
            raise HodError(
                f"Cannot load the backbone {source}: {str(error).splitlines()[0]} Check the name; "
                "without a network, give a weights file as the backbone."
            ) from error
        inputs = getattr(self.stages, "inputs", _IMAGENET)
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(inputs[key]).view(1, 3, 1, 1))
        self.eval().requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.stages((images - self.mean) / self.std)[1:][-_STAGES:]  # never the stem

    def summary(self, images: Tensor) -> Tensor:
        """The usual feature of an image: the mean of the last map."""
        return self(images)[-1].mean((2, 3))


def _load(name: str, file: Path | None, shape: Shape) -> nn.Module:
    if timm.is_model(name):
        overlay = {"file": str(file), "custom_load": False} if file else None
        fixed = timm.get_pretrained_cfg_value(name, "fixed_input_size")
        sized: dict[str, Any] = {"img_size": shape} if fixed else {}
        return _TimmStages(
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


class _TimmStages(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        if not hasattr(network, "forward_intermediates"):
            raise HodError("timm does not expose this model's stages. Choose another backbone.")
        self.network, self.inputs = network, network.pretrained_cfg
        wanted = {
            "extra_blocks": True,  # or MobileNets would show only one stage at each resolution
            "return_prefix_tokens": getattr(network, "global_pool", None) == "token",
        }
        accepted = inspect.signature(network.forward_intermediates).parameters
        self.options = {name: value for name, value in wanted.items() if name in accepted}

    def forward(self, images: Tensor) -> list[Tensor]:
        stages = self.network.forward_intermediates(
            images, norm=True, intermediates_only=True, **self.options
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

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = {}
        for layer in self.layers:
            images = layer(images)
            maps[tuple(map(int, images.shape[1:]))] = images  # the last of each shape
        return list(maps.values())
