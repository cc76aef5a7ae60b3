"""Usage: offline_model.py OUTPUT. The tests' models, made where no weights can be downloaded.

They are OUTPUT and OUTPUT.scene.hod, and one that exists is kept. They have the default models'
layers and so their speed, but their backbones have only seen the sample.
"""

import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from torch.nn import functional

from hod_edge import sample
from hod_edge.data.sources import from_arrays
from hod_edge.training.api import fit_file
from hod_edge.training.options import EFFORTS, PATCH_EFFORTS, FitOptions

EFFORT = EFFORTS["default"]
SIZE = EFFORT.input_size
with np.load(sample.TRAIN) as file:
    IMAGES, LABELS, CLASSES = file["images"][:800], file["labels"][:800], file["classes"]


def briefly_trained(backbone):
    """Random weights would amplify float16's rounding as no real backbone does."""
    torch.manual_seed(0)
    images, labels = torch.tensor(IMAGES), torch.tensor(LABELS).long()
    network = timm.create_model(backbone)
    mean, std = (torch.tensor(network.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
    optimiser = torch.optim.AdamW(network.parameters(), 2e-3)
    for rows in torch.randint(len(images), (60, 16)):
        batch = functional.interpolate(images[rows, None] / 255, SIZE, mode="bilinear")
        batch = batch * (1 - torch.rand(16, 3, 1, 1) / 2)  # the probes are in colour
        functional.cross_entropy(network((batch - mean) / std), labels[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
    return network.state_dict()


def fit(output, data, effort, **options):
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, f"{effort.backbone}.pth")
        torch.save(briefly_trained(effort.backbone), weights)
        fit_file(data, output, FitOptions.of(backbone=str(weights), **options), progress=False)


if __name__ == "__main__":
    if not (path := Path(sys.argv[1])).exists():
        fit(path, from_arrays(IMAGES, CLASSES[LABELS]), EFFORT, effort="fast", input_size=SIZE)
    if not (path := Path(f"{path}.scene.hod")).exists():
        scene = runpy.run_path(Path(__file__).parents[1] / "conftest.py")["Scene"]()
        frames = np.stack(scene.frames(80, seed=0))
        fit(path, from_arrays(frames, ["scene"] * len(frames)), PATCH_EFFORTS["default"])
