"""A model's precisions, and the cached plan for each. Nothing here needs a GPU."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from hod_edge.backends.engines import tensorrt
from hod_edge.cuda.cache import CacheEntry
from hod_edge.errors import HodError
from hod_edge.model.model import Model

PRECISIONS = ("int8", "fp16", "fp32")  # each falls back to the next
_OPTIONS = "1: one frame, strongly typed, no TF32"  # to be changed whenever plans would


def variant_of(precision: str) -> str:
    return "int8" if precision == "int8" else "fp32"


def precisions(model: Model) -> list[str]:
    """Those to try, in order: from the one chosen on this machine, else from the model's lowest."""
    chosen = _choice(model).read()
    first = PRECISIONS.index(chosen.decode()) if chosen else 0
    return [name for name in PRECISIONS[first:] if variant_of(name) in model.variants]


def choose_precision(model: Model, precision: str) -> None:
    _choice(model).write(precision.encode())


def _choice(model: Model) -> CacheEntry:
    graphs = (model.variants[name].graph for name in sorted(model.variants))
    return CacheEntry(".precision", *graphs)


@contextmanager
def needing_onnx() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise HodError(f'Engines need {error.name}: pip install -e ".[cuda]".') from error


def engine_graph(model: Model, precision: str) -> bytes:
    """What TensorRT is given. Layers that an INT8 variant leaves out run in float16."""
    with needing_onnx():
        from hod_edge.backends.engines.fp16 import to_half
        from hod_edge.backends.engines.graph import Graph

    source = model.variants[variant_of(precision)].graph
    return Graph.parse(source).serialise(one_frame=True) if precision == "fp32" else to_half(source)


class Plan:
    """One precision of a model on this machine: its `file`, or the reason for its `refusal`."""

    def __init__(self, model: Model, precision: str) -> None:
        self.model, self.precision = model, precision
        key = (model.variants[variant_of(precision)].graph, precision, tensorrt.target(), _OPTIONS)
        self.file, self.refusal = CacheEntry(".engine", *key), CacheEntry(".refusal", *key)

    def build(self) -> bytes:
        logging.getLogger("hod_edge").warning(
            "Building this model's %s engine with %s. That can take minutes, and is done once.",
            self.precision.upper(),
            tensorrt.target(),
        )
        plan = tensorrt.build_plan(engine_graph(self.model, self.precision))
        self.file.write(plan)
        return plan
