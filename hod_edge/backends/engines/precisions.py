"""The precisions that a model may run in, and the graph that TensorRT is given for each."""

from collections.abc import Iterator
from contextlib import contextmanager

from hod_edge.errors import HodError
from hod_edge.model.model import PRECISIONS, Model


def variant_of(precision: str) -> str:
    return "int8" if precision == "int8" else "fp32"


def precisions(model: Model) -> list[str]:
    """Those to try, in order: from the one that the user chose, else from the model's lowest."""
    wanted = PRECISIONS[PRECISIONS.index(model.precision or PRECISIONS[0]) : -1]
    lower = [p for p in wanted if variant_of(p) in model.variants and p not in model.refused]
    return [*lower, "fp32"]


@contextmanager
def needing_onnx() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise HodError(f'Engines need {error.name}: pip install -e ".[cuda]".') from error


def engine_graph(model: Model, precision: str) -> bytes:
    """For one frame. Layers that an INT8 variant leaves out run in float16."""
    with needing_onnx():
        from hod_edge.backends.engines.fp16 import to_half
        from hod_edge.backends.engines.graph import Graph

    source = model.graphs[variant_of(precision)]
    return Graph.parse(source).serialise(one_frame=True) if precision == "fp32" else to_half(source)
