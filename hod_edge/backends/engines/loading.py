"""From a model to an engine that has passed its probes, building and falling back as needed."""

from collections.abc import Sequence
from importlib import import_module

from hod_edge.backends.engines.cache import CachedEngine
from hod_edge.backends.engines.engine import Engine
from hod_edge.backends.engines.precisions import needing_onnx
from hod_edge.backends.engines.probing import check_probes
from hod_edge.cuda.availability import UsageError, reason
from hod_edge.cuda.stream import CudaStream
from hod_edge.errors import HodError
from hod_edge.model.model import Model


class NotBuiltError(UsageError):
    """An engine would have to be built, and the caller wanted none to be."""


def best_engine(
    model: Model, precisions: Sequence[str], stream: CudaStream, build: bool
) -> tuple[Engine, str, dict[str, str]]:
    """The engine of the first precision that works, that precision, and why earlier ones failed."""
    failures: dict[str, str] = {}
    for cached in [CachedEngine(model, precision) for precision in precisions]:
        try:
            with cached.file.locked():
                return _load(cached, stream, build), cached.precision, failures
        except NotBuiltError:
            raise
        except Exception as error:
            failures[cached.precision] = reason(error)
    raise HodError(" ".join(dict.fromkeys(failures.values())))


def _load(cached: CachedEngine, stream: CudaStream, build: bool) -> Engine:
    """A cached engine is tried at every start, since a fault may pass, but rebuilt only once."""

    def checked(serialised: bytes) -> Engine:
        engine = Engine(serialised, stream)
        check_probes(engine.encode, cached.model, cached.precision)
        cached.failure.remove()
        return engine

    failure = cached.failure.read()
    if serialised := cached.file.read():
        try:
            return checked(serialised)
        except Exception:
            if failure:
                raise
    elif failure:
        raise HodError(f"{failure.decode()} To build again, run `hod-edge build-engine MODEL`.")
    if not build:
        raise NotBuiltError(f"The {cached.precision.upper()} engine has yet to be built.")
    with needing_onnx():
        import_module("onnx")  # its absence is not remembered, since installing it is the cure
    try:
        return checked(cached.build())
    except Exception as error:
        cached.failure.write(reason(error).encode(errors="replace"))
        raise
