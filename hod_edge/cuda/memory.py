"""Device memory and pinned host memory, freed with the objects that stand for them."""

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import DTypeLike

from hod_edge.cuda.driver import call, release_with


class Buffer:
    """Uninitialised device memory."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.address = int(call(cu.cuMemAlloc, max(nbytes, 1)))
        release_with(self, cu.cuMemFree, self.address)


class Tensor(Buffer):
    """Device memory for one array. Its `dtype` includes its shape."""

    def __init__(self, dtype: DTypeLike, shape: tuple[int, ...]) -> None:
        self.dtype = np.dtype((dtype, shape))
        super().__init__(self.dtype.itemsize)


class Pinned:
    """Host memory that copies need not wait for, and that kernels see at the same address."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.address = int(call(cu.cuMemHostAlloc, max(nbytes, 1), cu.CU_MEMHOSTALLOC_DEVICEMAP))
        release_with(self, cu.cuMemFreeHost, self.address)
        layout = {"data": (self.address, False), "shape": (nbytes,), "typestr": "|u1"}
        self.__array_interface__ = {**layout, "version": 3}

    def view(self, dtype: DTypeLike) -> np.ndarray:
        """A flat array, which keeps this memory alive."""
        return np.asarray(self).view(dtype)
