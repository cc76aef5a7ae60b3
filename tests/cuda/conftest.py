"""Tests marked `gpu` need a device: a real one, or with $HOD_EDGE_SIMULATE set, a simulated one.

That variable is "plain" or names sanitizers. test_sanitizers.py sets it for a process of its own.
"""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from hod_edge.backends.engines import tensorrt
from hod_edge.cuda.availability import gpu_present

HERE = Path(__file__).parent
SIMULATE = os.environ.get("HOD_EDGE_SIMULATE")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (SIMULATE or gpu_present()):
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def simulator(tmp_path_factory):
    """The simulated driver, or None on a real GPU. Without a TensorRT for it, torch stands in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOD_EDGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.syspath_prepend(HERE / "stand_ins")
        patch.syspath_prepend(HERE / "simulator")
        if SIMULATE:
            from simulated_driver import install

            yield install(tmp_path_factory.mktemp("kernels"), SIMULATE != "plain" and SIMULATE)
            return
        import stand_in

        if find_spec("torch") and stand_in.needed():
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
def faults(simulator):
    """The simulated driver's, which last for one test."""
    if not simulator:
        pytest.skip("needs the simulated driver")
    simulator.struck = 0
    yield simulator.faults
    simulator.faults.clear()


@pytest.fixture
def builds(simulator, monkeypatch, tmp_path):
    """The graphs that are built from now on, into a copy of the cache."""
    cache = shutil.copytree(os.environ["HOD_EDGE_CACHE"], tmp_path / "cache")
    monkeypatch.setenv("HOD_EDGE_CACHE", str(cache))
    build, graphs = tensorrt.build_engine, []
    monkeypatch.setattr(tensorrt, "build_engine", lambda g: graphs.append(g) or build(g))
    return graphs


@pytest.fixture
def stream(simulator):
    """With the context current for the whole test."""
    from hod_edge.cuda.driver import gpu
    from hod_edge.cuda.stream import CudaStream

    with gpu():
        yield CudaStream()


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
def picture(known):
    """A colour picture, 140 x 252, of real images side by side."""
    tiles = known[0][:135].reshape(5, 9, 3, 28, 28)
    return np.ascontiguousarray(tiles.transpose(0, 3, 1, 4, 2).reshape(140, 252, 3))
