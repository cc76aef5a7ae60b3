"""Finding TensorRT or TensorRT-RTX, and building a plan, which is an engine as bytes."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from hod_edge.cuda.cache import CacheEntry
from hod_edge.errors import HodError

RTX = "tensorrt_rtx"  # builds without a GPU, for every RTX card at once
_OLDEST = (10, 3)
_INSTALL = (
    "On a Jetson it comes with JetPack, to a virtual environment made with "
    '--system-site-packages. Elsewhere: pip install -e ".[tensorrt]".'
)


@cache
def library() -> Any:
    name = next(filter(find_spec, ("tensorrt", RTX)), None)
    if name is None:
        raise HodError(f"TensorRT is not installed. {_INSTALL}")
    try:
        trt = import_module(name)
    except (ImportError, OSError) as error:
        raise HodError(f"TensorRT does not load ({error}). {_INSTALL}") from error
    if name != RTX and tuple(map(int, trt.__version__.split(".")[:2])) < _OLDEST:
        raise HodError(f"TensorRT is {trt.__version__}. Upgrade to 10.3 (JetPack 6.1) or later.")
    return trt


@cache
def logger() -> Any:
    """TensorRT wants one logger, which outlives all else. It prints errors to stderr."""
    return library().Logger(library().Logger.ERROR)


def target() -> str:
    """What a plan built here will run on, and nothing else will."""
    trt = library()
    if trt.__name__ == RTX:
        return f"TensorRT-RTX {trt.__version__}"
    from hod_edge.cuda.driver import gpu

    return f"TensorRT {trt.__version__} on {gpu().name} ({gpu().architecture})"


def build_plan(graph: bytes) -> bytes:
    """For a graph of fixed shapes, in exactly the types that it states."""
    trt = library()
    try:
        builder = trt.Builder(logger())
    except (RuntimeError, TypeError) as error:  # pybind11's word for a constructor that failed
        raise HodError(f"{target()} cannot start. Its reason is printed above.") from error
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger())
    if not parser.parse(graph):
        reasons = " ".join(str(parser.get_error(i)) for i in range(parser.num_errors))
        raise HodError(f"{target()} cannot read this backbone: {reasons}")

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # or the head would have float16's ten bits
    # TensorRT times its kernels on the GPU, and what it learns shortens later builds.
    timed, timings = trt.__name__ != RTX, CacheEntry(".timings", target())
    if timed:
        timing_cache = config.create_timing_cache(timings.read() or b"")
        config.set_timing_cache(timing_cache, False)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise HodError(f"{target()} failed to build the engine. Its reason is printed above.")
    if timed:
        timings.write(bytes(timing_cache.serialize()))
    return bytes(plan)
