"""Something else in TensorRT's place, so that all around it can be run where TensorRT cannot.

For benchmarks and tests only. A serialised engine is here the ONNX graph that TensorRT would
have been given, and these classes offer the few calls that engines/engine.py makes.
"""

from collections.abc import Callable
from types import SimpleNamespace

import onnx

from hod_edge.backends.engines import tensorrt
from hod_edge.errors import HodError

# Given a graph, makes what queues it on a stream, between tensors at these addresses.
Runner = Callable[[bytes], Callable[[int, dict[str, int]], None]]


class IExecutionContext:
    def __init__(self, enqueue: Callable[[int, dict[str, int]], None]) -> None:
        self._enqueue = enqueue
        self._addresses: dict[str, int] = {}

    def set_tensor_address(self, name: str, memory: int) -> bool:
        self._addresses[name] = memory
        return memory % 256 == 0

    def execute_async_v3(self, stream_handle: int) -> bool:
        self._enqueue(stream_handle, self._addresses)
        return True


class ICudaEngine:
    def __init__(self, graph: bytes, runner: Runner) -> None:
        self._graph, self._runner = graph, runner
        inferred = onnx.shape_inference.infer_shapes(graph, data_prop=True).graph
        self._shapes = {
            value.name: [length.dim_value for length in value.type.tensor_type.shape.dim]
            for value in (*inferred.input, *inferred.output)
        }

    @property
    def num_io_tensors(self) -> int:
        return len(self._shapes)

    def get_tensor_name(self, index: int) -> str:
        return list(self._shapes)[index]

    def get_tensor_shape(self, name: str) -> list[int]:
        return self._shapes[name]

    def create_execution_context(self) -> IExecutionContext:
        return IExecutionContext(self._runner(self._graph))


class Runtime:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def deserialize_cuda_engine(self, serialized_engine: bytes) -> ICudaEngine | None:
        is_onnx = serialized_engine.startswith(b"\x08")  # the tag of its IR version
        return ICudaEngine(serialized_engine, self._runner) if is_onnx else None


def needed() -> bool:
    """Whether there is no TensorRT, or only a TensorRT-RTX that does not list this GPU."""
    from hod_edge.cuda.driver import gpu

    try:
        library = tensorrt.library()
    except HodError:
        return True
    ours = gpu().architecture.replace("sm_", "SM")
    return library.__name__ == tensorrt.RTX and ours not in library.ComputeCapability.__members__


def install(runner: Runner) -> None:
    library = SimpleNamespace(
        __name__="tensorrt", __version__="stand-in", Runtime=lambda _: Runtime(runner)
    )
    vars(tensorrt).update(library=lambda: library, logger=lambda: None, build_engine=lambda g: g)
