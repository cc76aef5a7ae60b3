"""What this machine has built for a model. All of it can be made again from the model's file."""

import logging

from hod_edge.backends.engines import tensorrt
from hod_edge.backends.engines.precisions import engine_graph, variant_of
from hod_edge.cuda.cache import CacheEntry
from hod_edge.model.model import Model

_OPTIONS = "2: one frame, strongly typed, no TF32"  # to be changed whenever engines would


class CachedEngine:
    """One precision's serialised engine in `file`, and in `failure` why its build was no use."""

    def __init__(self, model: Model, precision: str) -> None:
        self.model, self.precision = model, precision
        key = (model.graphs[variant_of(precision)], precision, tensorrt.target(), _OPTIONS)
        self.file, self.failure = CacheEntry(".engine", *key), CacheEntry(".failure", *key)

    def build(self) -> bytes:
        logging.getLogger("hod_edge").warning(
            "Building this model's %s engine with %s. That can take minutes, and is done once.",
            self.precision.upper(),
            tensorrt.target(),
        )
        built = tensorrt.build_engine(engine_graph(self.model, self.precision))
        self.file.write(built)
        return built
