"""A TensorRT engine on the GPU, bound once to buffers of its own."""

import math

import numpy as np

from hod_edge.backends.engines import tensorrt
from hod_edge.cuda.driver import gpu, release_with
from hod_edge.cuda.memory import Buffer
from hod_edge.cuda.stream import Stream
from hod_edge.errors import HodError


class Engine:
    """Turns the one frame in `images` into `head` and `features`. For one thread at a time."""

    def __init__(self, plan: bytes, stream: Stream) -> None:
        self.stream = stream
        runtime = tensorrt.library().Runtime(tensorrt.logger())
        engine = runtime.deserialize_cuda_engine(plan)
        context = None if engine is None else engine.create_execution_context()
        if context is None:
            raise HodError(f"{tensorrt.target()} cannot load the engine on {gpu().name}.")
        # Held only here, so that they are destroyed in this order and within the CUDA context.
        self._parts = [context, engine, runtime]
        release_with(self, _destroy, self._parts)

        buffers = {"features": Buffer(0)}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            itemsize = 1 if name == "images" else 4
            buffers[name] = Buffer(itemsize * math.prod(engine.get_tensor_shape(name)))
            if not context.set_tensor_address(name, buffers[name].address):
                raise HodError(f"TensorRT refused the memory for {name}.")
        self.images, self.head = buffers["images"], buffers["head"]
        self.features = buffers["features"]

    def enqueue(self) -> None:
        if not self._parts[0].execute_async_v3(int(self.stream.handle)):
            raise HodError("TensorRT failed to run the engine. Its reason is printed above.")

    def encode(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For checking an engine: uint8 (n, size, size, 3) on the host, waiting for each."""
        heads, features = [], []
        with gpu():
            for image in images:
                self.stream.upload(image, self.images)
                self.enqueue()
                heads.append(self.stream.download(self.head, np.float32))
                features.append(self.stream.download(self.features, np.float32))
        return np.stack(heads), np.stack(features)


def _destroy(parts: list[object]) -> None:
    while parts:
        del parts[0]
