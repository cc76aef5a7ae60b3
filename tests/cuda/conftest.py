"""Tests marked `gpu` need a device: a real one, or with $HOD_EDGE_SIMULATE set, a simulated one.

That variable is "plain" or names sanitizers. test_sanitizers.py sets it for a process of its own.
"""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from hod_edge.cuda.availability import gpu_present

HERE = Path(__file__).parent
SIMULATE = os.environ.get("HOD_EDGE_SIMULATE")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (SIMULATE or gpu_present()):
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def simulator(tmp_path_factory):
    """The simulated driver, or None on a real GPU. Without TensorRT, torch stands in for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOD_EDGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.syspath_prepend(HERE.parents[1] / "bench")
        patch.syspath_prepend(HERE / "simulator")
        if SIMULATE:
            from simulated_driver import install

            yield install(tmp_path_factory.mktemp("kernels"), SIMULATE != "plain" and SIMULATE)
            return
        if find_spec("torch") and not (find_spec("tensorrt") or find_spec("tensorrt_rtx")):
            import stand_in
            from torch_encoder import TorchRunner

            stand_in.install(TorchRunner)
        yield None


@pytest.fixture(autouse=True)
def device_if_marked(request):
    if request.node.get_closest_marker("gpu"):
        request.getfixturevalue("simulator")


@pytest.fixture
def real_gpu(simulator):
    if simulator:
        pytest.skip("needs a real GPU")


@pytest.fixture
def stream(simulator):
    """With the context current for the whole test."""
    from hod_edge.cuda.driver import gpu
    from hod_edge.cuda.stream import Stream

    with gpu():
        yield Stream()


class OnDevice:
    """A copy of `view`, which is `base` or a view of it, laid out on the device as on the host."""

    def __init__(self, stream, base, view=None):
        view = base if view is None else view
        self.buffer = stream.upload(base)
        self.__cuda_array_interface__ = {
            **view.__array_interface__,
            "data": (self.buffer.address + view.ctypes.data - base.ctypes.data, False),
        }


@pytest.fixture(scope="session")
def on_device():
    return OnDevice


@pytest.fixture(scope="session")
def scene(known):
    """A colour picture, 140 x 252, of real images side by side."""
    tiles = known[0][:135].reshape(5, 9, 3, 28, 28)
    return np.ascontiguousarray(tiles.transpose(0, 3, 1, 4, 2).reshape(140, 252, 3))
