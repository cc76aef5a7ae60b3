"""Finding TensorRT or TensorRT-RTX, and building a serialised engine."""

import logging
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from hod_edge.cuda.availability import gpu_present
from hod_edge.cuda.cache import CacheEntry
from hod_edge.errors import HodError

RTX = "tensorrt_rtx"  # can build without a GPU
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
    """TensorRT wants one, which outlives all else. Its own would print warnings among results."""
    base, seen = library().ILogger, set()

    def log(_: object, severity: Any, message: str) -> None:
        # One warning names an engine from another GPU, and others come once for every layer.
        if int(severity) <= int(base.WARNING) and message not in seen:
            seen.add(message)
            logging.getLogger("hod_edge").warning("TensorRT: %s", message)

    return type("Logger", (base,), {"log": log})()


def target() -> str:
    """What an engine built here will run on, and nothing else will."""
    trt = library()
    release = f"{'TensorRT-RTX' if trt.__name__ == RTX else 'TensorRT'} {trt.__version__}"
    if trt.__name__ == RTX and not gpu_present():
        return release
    from hod_edge.cuda.driver import gpu

    # Every Orin has the same name and architecture.
    details = f"{gpu().architecture}, {gpu().multiprocessors} multiprocessors"
    return f"{release} on {gpu().name} ({details})"


def build_engine(graph: bytes) -> bytes:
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
    if trt.__name__ == RTX:
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or it cannot be captured
        if gpu_present():  # the default targets leave some GPUs out, such as RTX 20
            config.num_compute_capabilities = 1
            config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    # TensorRT times its kernels on the GPU, and what it learns shortens later builds.
    timed, timings = trt.__name__ != RTX, CacheEntry(".timings", target())
    if timed:
        timing_cache = config.create_timing_cache(timings.read() or b"")
        config.set_timing_cache(timing_cache, False)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise HodError(f"{target()} failed to build the engine. Its reason is printed above.")
    if timed:
        timings.write(bytes(timing_cache.serialize()))
    return bytes(engine)
