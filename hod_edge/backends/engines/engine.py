"""A TensorRT engine on the GPU, bound once to buffers of its own."""

import numpy as np

from hod_edge.backends.engines import tensorrt
from hod_edge.cuda.driver import gpu, release_with
from hod_edge.cuda.memory import Tensor
from hod_edge.cuda.stream import CudaStream
from hod_edge.errors import HodError
from hod_edge.scoring.outputs import Outputs


class Engine:
    """Turns the frame in `images` into the graph's named `outputs`. For one thread at a time."""

    def __init__(self, serialised: bytes, stream: CudaStream) -> None:
        self.stream = stream
        runtime = tensorrt.library().Runtime(tensorrt.logger())
        engine = runtime.deserialize_cuda_engine(serialised)
        context = None if engine is None else engine.create_execution_context()
        if context is None:
            raise HodError(f"{tensorrt.target()} cannot load the engine on {gpu().name}.")
        # Held only here, so that they are destroyed in this order and within the CUDA context.
        self._parts = [context, engine, runtime]
        release_with(self, _destroy, self._parts)

        self.tensors: dict[str, Tensor] = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            dtype = np.uint8 if name == "images" else np.float32
            self.tensors[name] = Tensor(dtype, tuple(engine.get_tensor_shape(name))[1:])
            if not context.set_tensor_address(name, self.tensors[name].address):
                raise HodError(f"TensorRT refused the memory for {name}.")
        self.outputs = dict(self.tensors)
        self.images = self.outputs.pop("images")

    def enqueue(self) -> None:
        if not self._parts[0].execute_async_v3(int(self.stream.handle)):
            raise HodError("TensorRT failed to run the engine. Its reason is printed above.")

    def encode(self, images: np.ndarray) -> Outputs:
        """For checking the engine alone. It waits for each image."""
        encoded = []
        for image in images:
            self.stream.upload(image, self.images)
            self.enqueue()
            arrays = {
                name: self.stream.download(tensor, np.float32).reshape(1, *tensor.dtype.shape)
                for name, tensor in self.outputs.items()
            }
            encoded.append(Outputs.named(**arrays))
        return Outputs.joined(encoded)


def _destroy(parts: list[object]) -> None:
    while parts:
        del parts[0]
