"""Kernels, compiled by NVRTC for the GPU at hand. Each takes one struct as its argument."""

import ctypes
import os
from functools import cache
from pathlib import Path

from cuda.bindings import driver as cu
from cuda.bindings import nvrtc

from hod_edge.cuda.cache import CacheEntry
from hod_edge.cuda.driver import call, gpu
from hod_edge.cuda.stream import CudaStream
from hod_edge.errors import HodError

PACKAGE = Path(__file__).parents[1]


def fields(kind: type, names: str) -> list[tuple[str, type]]:
    """One line of a kernel's struct, for `ctypes.Structure._fields_`."""
    return [(name, kind) for name in names.split()]


def nvrtc_version() -> str:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise HodError(
            "NVRTC is missing. On a Jetson: sudo apt install nvidia-jetpack. "
            'Elsewhere: pip install -e ".[cuda]".'
        ) from error
    return f"{major}.{minor}"


def compile_kernel(source: str, architecture: str, *options: str) -> tuple[bytes, str]:
    """The cubin of a file in this package, and the compiler's log.

    A cubin, because a driver older than NVRTC would refuse its PTX.
    """
    text = (PACKAGE / source).read_bytes()
    program = call(nvrtc.nvrtcCreateProgram, text, source.encode(), 0, [], [])
    try:
        flags = ["--std=c++17", f"--gpu-architecture={architecture}", f"-I{PACKAGE}", *options]
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(flags), list(map(os.fsencode, flags)))
        log = b" " * call(nvrtc.nvrtcGetProgramLogSize, program)
        call(nvrtc.nvrtcGetProgramLog, program, log)
        report = log.decode(errors="replace").strip("\0 \n")
        if failed:
            raise HodError(f"NVRTC cannot compile {source} for {architecture}: {report}")
        cubin = b" " * call(nvrtc.nvrtcGetCUBINSize, program)
        call(nvrtc.nvrtcGetCUBIN, program, cubin)
        return cubin, report
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class Kernel:
    """The function that the file `source` is named after."""

    def __init__(self, source: str, *options: str) -> None:
        texts = map(Path.read_bytes, [PACKAGE / source, *sorted(PACKAGE.rglob("*.h"))])
        entry = CacheEntry(".cubin", nvrtc_version(), gpu().architecture, *options, *texts)
        if (cubin := entry.read()) is None:
            cubin, _ = compile_kernel(source, gpu().architecture, *options)
            entry.write(cubin)
        module = call(cu.cuModuleLoadData, cubin)
        self._function = call(cu.cuModuleGetFunction, module, Path(source).stem.encode())

    def launch(
        self, stream: CudaStream, blocks: int, threads: int, argument: ctypes.Structure
    ) -> None:
        shape, arguments = (blocks, 1, 1, threads, 1, 1), ((argument,), (None,))
        call(cu.cuLaunchKernel, self._function, *shape, 0, stream.handle, arguments, 0)


load_kernel = cache(Kernel)  # a few kilobytes each, so they stay for the life of the process
