"""Usage: offline_model.py OUTPUT. The tests' model, made where no weights can be downloaded.

It has the default model's layers and so its speed, but its backbone has only seen the sample.
"""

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
from hod_edge.training.options import EFFORTS, FitOptions

EFFORT = EFFORTS["default"]


def briefly_trained(images, labels):
    """Random weights would amplify float16's rounding as no real backbone does."""
    torch.manual_seed(0)
    network = timm.create_model(EFFORT.backbone)
    mean, std = (torch.tensor(network.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
    optimiser = torch.optim.AdamW(network.parameters(), 2e-3)
    for rows in torch.randint(len(images), (60, 16)):
        batch = functional.interpolate(images[rows, None] / 255, EFFORT.input_size, mode="bilinear")
        batch = batch * (1 - torch.rand(16, 3, 1, 1) / 2)  # the probes are in colour
        functional.cross_entropy(network((batch - mean) / std), labels[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
    return network.state_dict()


if __name__ == "__main__":
    with np.load(sample.TRAIN) as file, tempfile.TemporaryDirectory() as folder:
        images, labels = file["images"][:800], file["labels"][:800]
        weights = Path(folder, f"{EFFORT.backbone}.pth")
        torch.save(briefly_trained(torch.tensor(images), torch.tensor(labels).long()), weights)
        data = from_arrays(images, file["classes"][labels])
        options = {"backbone": str(weights), "effort": "fast", "input_size": EFFORT.input_size}
        fit_file(data, sys.argv[1], FitOptions.of(**options, force=True), progress=False)
