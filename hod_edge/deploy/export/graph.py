"""The exported graph, and its two ends on their own, which the check runs apart."""

import json
from importlib.metadata import version

import numpy as np
from onnx import helper

from hod_edge.deploy.export.builder import Builder
from hod_edge.deploy.export.preprocessing import preprocessed
from hod_edge.deploy.export.scoring import add_verdict
from hod_edge.frames.resize import Shape
from hod_edge.model.model import Model


def detector_graph(model: Model, frame: Shape | None = None) -> bytes:
    """From `images` to the verdict, through the FP32 encoder. Metadata values are JSON."""
    builder, preprocessing = Builder(), model.preprocessing
    pixels = preprocessed(builder, preprocessing, frame)
    add_verdict(builder.call(model.fp32.graph, "encoder/", pixels), model)
    metadata = {
        "classes": model.classes,
        "threshold": float(model.fp32.threshold),
        "region": preprocessing.region,
        "frame": frame and frame[::-1],
        "levels": preprocessing.levels,
    }
    helper.set_model_props(builder.model, {key: json.dumps(v) for key, v in metadata.items()})
    builder.model.producer_name, builder.model.producer_version = "hod-edge", version("hod-edge")
    return builder.model.SerializeToString()


def preprocessing_graph(model: Model, frame: Shape | None = None) -> bytes:
    """From `images` to `pixels`, the encoder's input."""
    builder = Builder()
    pixels = preprocessed(builder, model.preprocessing, frame)
    builder.output("pixels", pixels, np.float32, *model.preprocessing.shape, 3)
    return builder.model.SerializeToString()


def scoring_graph(model: Model) -> bytes:
    """From the encoder's outputs to the verdict."""
    builder = Builder()
    shapes = {
        name: array.shape[1:] for name, array in vars(model.fp32.probes).items() if array.size
    }
    add_verdict({name: builder.input(name, np.float32, *s) for name, s in shapes.items()}, model)
    return builder.model.SerializeToString()
