"""The pooled output of a timm network for folders of images, as a user of `Guard` would have it."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timm
import torch
from PIL import Image
from problems import samples_of
from torchvision import transforms


class Embedded(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray

    def where(self, keep: np.ndarray | slice) -> "Embedded":
        return Embedded(self.rows[keep], self.labels[keep])


def embedded(folder: Path, backbone: str, size: int, store: Path) -> Embedded:
    """Of `folder`, a split of a camera set. Computed once, and kept under `store`."""
    path = store / f"{backbone}-{size}-{folder.parent.name}-{folder.name}.npz"
    if not path.exists():
        samples = samples_of(folder)
        rows = _embed([folder / sample.name for sample in samples], backbone, size)
        store.mkdir(parents=True, exist_ok=True)
        np.savez(path, rows=rows, labels=[sample.label for sample in samples])
    with np.load(path) as file:
        return Embedded(file["rows"], file["labels"])


@cache
def _network(backbone: str) -> torch.nn.Module:
    return timm.create_model(backbone, pretrained=True, num_classes=0).eval()


@torch.inference_mode()
def _embed(paths: list[Path], backbone: str, size: int) -> np.ndarray:
    network = _network(backbone)
    config = timm.data.resolve_model_data_config(network)
    steps = [transforms.Resize((size, size)), transforms.ToTensor()]
    prepare = transforms.Compose([*steps, transforms.Normalize(config["mean"], config["std"])])
    rows = []
    for start in range(0, len(paths), 32):
        batch = [prepare(Image.open(path).convert("RGB")) for path in paths[start : start + 32]]
        rows.append(network(torch.stack(batch).contiguous(memory_format=torch.channels_last)))
    return torch.cat(rows).numpy()
