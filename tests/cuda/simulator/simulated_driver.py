"""A GPU on the CPU, behind the real cuda-bindings, for as long as the process lives.

It is stricter than a real one. Nothing that is queued runs until something waits for it, new and
freed memory hold rubbish, and a call without a context or outside an allocation fails. Kernels go
through shim.cpp, and onnxruntime stands in for TensorRT. Tests put faults in with `Driver.faults`.
"""

import ctypes
import inspect
import itertools
import os
import subprocess
import threading
import traceback
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnxruntime
import stand_in

from hod_edge.cuda import kernel
from hod_edge.frames.resize_cuda import _Picture, _Resize
from hod_edge.search.index_cuda import _Search

HERE = Path(__file__).parent
PRIMARY, DEFAULT_STREAM = 1000, 1
INVALID_VALUE, INVALID_CONTEXT, ILLEGAL_ADDRESS, CAPTURE_UNSUPPORTED, UNKNOWN = (
    1,
    201,
    700,
    900,
    999,
)
WITHOUT_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuCtx")
ATTRIBUTES = {13: 10**6, 16: 2, 75: 8, 76: 7}  # 1 GHz, two multiprocessors, compute capability 8.7

libc = ctypes.CDLL(None)
Int, Word = ctypes.c_int, ctypes.c_uint64


class Refusal(Exception):
    pass


def require(holds, status=INVALID_VALUE):
    if not holds:
        raise Refusal(status)


def put(address, value, kind=Word):
    kind.from_address(address).value = value


class Queue:
    def __init__(self):
        self.waiting, self.done, self.recording = [], 0, None

    def add(self, work):
        (self.waiting if self.recording is None else self.recording).append(work)

    def run(self, until=None):
        while self.waiting and (until is None or self.done < until):
            self.done += 1
            self.waiting.pop(0)()


class Driver:
    """Methods named cu* are the driver's. Their arguments are 64-bit words unless marked Int.

    `faults` has an iterator for each call or stage ("resize", "engine", "nearest", "patch search")
    that is to go wrong, with an item for each use: None, an error's status, an exception type for
    the engine, "nothing" to succeed without doing the work, "zeros" or "nan" to write those, or
    "short" to leave zeros in the last quarter of the last output.
    """

    def __init__(self):
        self.calls, self.faults, self.struck = Counter(), {}, 0
        self.allocations = {}  # by address: bytes and context
        self.objects = {DEFAULT_STREAM: Queue()}
        self._handles = itertools.count(PRIMARY + 1)
        self._contexts = {}  # a stack for each thread
        self._lock = threading.RLock()
        self._callbacks = []

    def look_up(self, name):
        name = name.decode()
        if (method := getattr(self, name, None)) is None:
            return None

        def guarded(*arguments):
            try:
                with self._lock:
                    self.calls[name] += 1
                    require(self._stack() or name.startswith(WITHOUT_CONTEXT), INVALID_CONTEXT)
                    if (fault := self.fault(name)) != "nothing":
                        require(not fault, fault)
                        method(*arguments)
            except Refusal as refusal:
                return refusal.args[0]
            except Exception:
                traceback.print_exc()
                return UNKNOWN
            return 0

        parameters = inspect.signature(method).parameters.values()
        kinds = [Int if parameter.annotation is Int else Word for parameter in parameters]
        self._callbacks.append(ctypes.CFUNCTYPE(Int, *kinds)(guarded))
        return ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value

    def fault(self, name):
        fault = next(self.faults[name], None) if name in self.faults else None
        self.struck += fault is not None
        return fault

    def run_stage(self, name, work, written):
        """`written` lists the address and length of all that `work` writes."""
        if (fault := self.fault(name)) is None:
            work()
        elif fault == "short":
            work()
            address, nbytes = written[-1]
            ctypes.memset(address + nbytes - nbytes // 4, 0, nbytes // 4)
        elif fault != "nothing":
            for address, nbytes in written:
                ctypes.memset(address, {"zeros": 0, "nan": 0xFF}[fault], nbytes)

    def _stack(self):
        return self._contexts.setdefault(threading.get_ident(), [])

    def _make(self, out, thing):
        put(out, handle := next(self._handles))
        self.objects[handle] = thing

    def _destroy(self, handle):
        del self.objects[handle]

    def _owner(self, address, nbytes=1):
        for start, (size, context) in list(self.allocations.items()):
            if start <= address and address + nbytes <= start + size:
                return context
        return None

    def cuInit(self, flags: Int):
        require(flags == 0)

    def cuDriverGetVersion(self, out):
        put(out, 13000, Int)

    def cuDeviceGet(self, out, ordinal: Int):
        put(out, ordinal, Int)

    def cuDeviceGetName(self, out, length: Int, device: Int):
        ctypes.memmove(out, b"Simulated GPU\0", 14)

    def cuDeviceGetAttribute(self, out, attribute: Int, device: Int):
        put(out, ATTRIBUTES[attribute], Int)

    def cuDevicePrimaryCtxRetain(self, out, device: Int):
        put(out, PRIMARY)

    def cuCtxCreate(self, out):
        self._make(out, "context")
        self._stack().append(Word.from_address(out).value)

    def cuCtxDestroy(self, context):
        require(self._stack().pop() == context)

    def cuCtxPushCurrent(self, context):
        self._stack().append(context)

    def cuCtxPopCurrent(self, out):
        require(self._stack(), INVALID_CONTEXT)
        put(out, self._stack().pop())

    def cuCtxGetCurrent(self, out):
        put(out, [0, *self._stack()][-1])

    def cuMemAlloc(self, out, nbytes):
        require(nbytes > 0)
        address = ctypes.c_void_p()
        require(libc.posix_memalign(ctypes.byref(address), Word(256), Word(nbytes)) == 0)
        ctypes.memset(address, 0xFF, nbytes)
        self.allocations[address.value] = nbytes, self._stack()[-1]
        put(out, address.value)

    def cuMemFree(self, address):
        ctypes.memset(address, 0xFF, self.allocations.pop(address)[0])
        libc.free(Word(address))

    cuMemHostAlloc, cuMemFreeHost = cuMemAlloc, cuMemFree

    def cuPointerGetAttributes(self, count: Int, attributes, outs, address):
        context = self._owner(address) or 0
        answers = {1: (context, Word), 2: (2 * bool(context), Int), 9: (0 if context else -2, Int)}
        for place, attribute in enumerate((Int * count).from_address(attributes)):
            put(Word.from_address(outs + 8 * place).value, *answers[attribute])

    def _copy(self, target, source, nbytes, stream, *on_device):
        def copy():
            require(all(self._owner(address, nbytes) for address in on_device))
            ctypes.memmove(target, source, nbytes)

        self.objects[stream].add(copy)

    def cuMemcpyAsync(self, target, source, nbytes, stream):
        self._copy(target, source, nbytes, stream, target, source)

    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        self._copy(target, source, nbytes, stream, target)

    def cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        self._copy(target, source, nbytes, stream, source)

    def cuMemsetD8Async(self, address, value: Int, nbytes, stream):
        def fill():
            require(self._owner(address, nbytes))
            ctypes.memset(address, value & 0xFF, nbytes)

        self.objects[stream].add(fill)

    def cuStreamCreate(self, out, flags: Int):
        self._make(out, Queue())

    def cuStreamSynchronize(self, stream):
        require(self.objects[stream].recording is None, CAPTURE_UNSUPPORTED)
        self.objects[stream].run()

    def cuEventCreate(self, out, flags: Int):
        self._make(out, None)

    def cuEventRecord(self, event, stream):
        queue = self.objects[stream]
        self.objects[event] = partial(queue.run, queue.done + len(queue.waiting))

    def cuStreamWaitEvent(self, stream, event, flags: Int):
        self.objects[stream].add(self.objects[event])

    def cuStreamBeginCapture(self, stream, mode: Int):
        self.objects[stream].recording = []

    def cuStreamEndCapture(self, stream, out):
        self._make(out, self.objects[stream].recording)
        self.objects[stream].recording = None

    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self._make(out, self.objects[graph])

    def cuGraphLaunch(self, graph, stream):
        for work in self.objects[graph]:
            self.objects[stream].add(work)

    cuStreamDestroy = cuEventDestroy = cuGraphDestroy = cuGraphExecDestroy = _destroy

    def cuModuleLoadData(self, out, image):
        self._make(out, ctypes.CDLL(os.fsdecode(ctypes.string_at(image))))

    def cuModuleGetFunction(self, out, module, name):
        require(hasattr(self.objects[module], ctypes.string_at(name).decode()))
        put(out, module)

    def cuLaunchKernel(
        self, function, blocks: Int, y: Int, z: Int, threads: Int, ty: Int, tz: Int, shared: Int,
        stream, arguments,
    ):  # fmt: skip
        require(blocks > 0 and 0 < threads <= 1024 and (y, z, ty, tz, shared) == (1, 1, 1, 1, 0))
        module = self.objects[function]
        argument = ctypes.string_at(Word.from_address(arguments).value, module.argument_bytes())
        if hasattr(module, "resize"):
            job = _Resize.from_buffer_copy(argument)
            name, written = "resize", (job.out, 3 * job.height * job.width)
        else:
            job = _Search.from_buffer_copy(argument)
            name = "patch search" if job.k == 1 < job.queries else "nearest"
            written = job.found, 8 * job.queries * job.k
        require(ctypes.sizeof(job) == len(argument))

        def launch():
            if name == "resize":  # a wild read here would end the process
                require(self._owner(_Picture.from_address(job.picture).red or 0), ILLEGAL_ADDRESS)
            module.launch(blocks, threads, argument)

        self.objects[stream].add(partial(self.run_stage, name, launch, [written]))


def install(folder, sanitizers=None):
    """Call this before anything has looked for the real driver."""
    driver, names = Driver(), itertools.count()

    @cache  # tests that start from another cache folder ask for the same kernels again
    def compile_library(source, *options):
        library = folder / f"{next(names)}.so"
        flags = ["-std=c++20", "-O1", "-g", "-shared", "-fPIC", "-fno-strict-aliasing", *options]
        unsanitised = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
        subprocess.run(["g++", *flags, HERE / source, "-o", library], check=True, env=unsanitised)
        return library

    def compile_kernel(source, architecture, *options):
        options += (f"-I{kernel.PACKAGE}", f'-DSOURCE="{source}"', f"-DKERNEL={Path(source).stem}")
        options += ("-U_FORTIFY_SOURCE",)  # which forbids jumping between stacks
        if sanitizers:
            options += (f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all")
            options += ("-ftls-model=initial-exec",)  # glibc's own way looks like a race
        return os.fsencode(compile_library("shim.cpp", *options)), ""

    def run_with_onnxruntime(graph):
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(graph, settings, ["CPUExecutionProvider"])
        shape = session.get_inputs()[0].shape

        def run(addresses):
            images = np.frombuffer(ctypes.string_at(addresses["images"], int(np.prod(shape))), "u1")
            results = session.run(None, {"images": images.reshape(shape)})
            for output, values in zip(session.get_outputs(), results, strict=True):
                require(driver._owner(addresses[output.name], values.nbytes))
                ctypes.memmove(addresses[output.name], values.ctypes.data, values.nbytes)

        def enqueue(stream, addresses):
            if error := driver.fault("execute_async_v3"):
                raise error
            starts = [address for name, address in addresses.items() if name != "images"]
            written = [(address, driver.allocations[address][0]) for address in starts]
            work = partial(driver.run_stage, "engine", partial(run, addresses), written)
            driver.objects[stream].add(work)

        return enqueue

    library = ctypes.CDLL(str(compile_library("libcuda.cpp", "-Wl,-soname,libcuda.so.1")))
    driver.callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(driver.look_up)
    ctypes.c_void_p.in_dll(library, "look_up").value = ctypes.cast(
        driver.callback, ctypes.c_void_p
    ).value
    kernel.compile_kernel = compile_kernel
    stand_in.install(run_with_onnxruntime)
    return driver
