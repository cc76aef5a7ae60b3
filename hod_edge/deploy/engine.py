"""Getting a model ready for a GPU in one precision, and refusing one that changes its verdicts."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hod_edge.backends.backend import encoder_of
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.backends.engines import tensorrt
from hod_edge.backends.engines.cache import CachedEngine
from hod_edge.backends.engines.precisions import engine_graph, needing_onnx, precisions, variant_of
from hod_edge.bank.encoding import encode_images
from hod_edge.cuda.availability import gpu_errors, gpu_present, require_gpu
from hod_edge.data.sources import Data, Source, open_source
from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError
from hod_edge.model.file import load_model
from hod_edge.model.model import Model
from hod_edge.model.store import Editor, editing
from hod_edge.scoring.outputs import Encode, Outputs

MOST_CHANGED = 0.02  # of verdicts
_MOST_COMPARED = 2000  # images


class Comparison(NamedTuple):
    changed: int  # verdicts that differ from FP32's on the CPU
    images: int


@dataclass
class Prepared:
    """What `prepare_engine` did. A step that it could not take, or had no need to, is None."""

    precision: str
    int8: tuple[int, int, float] | None = None  # convolutions, of how many, their share of the work
    obstacle: HodError | None = None  # to building engines on this machine
    engine: Path | None = None
    nbytes: int = 0
    target: str = ""
    tolerance_used: float | None = None  # by the check against the CPU, which needs a GPU
    comparison: Comparison | None = None


def engine_obstacle() -> HodError | None:
    """What keeps this machine from building engines, if anything does."""
    try:
        if gpu_present() or tensorrt.library().__name__ != tensorrt.RTX:
            require_gpu()
        tensorrt.target()
    except HodError as error:
        return error
    return None


def prepare_engine(
    path: Path, precision: str | None, data: Sequence[Data] = (), *, progress: bool = False
) -> Prepared:
    """Do as much as this machine can. The model's file is written only if it has to change.

    With `data`, verdicts are compared with FP32's, and "int8" adds its variant to the model. A
    `precision` that is named and passes is stored in the model, and so is one that is refused.
    """
    model, makes_int8 = load_model(path), precision == "int8" and bool(data)
    if precision == "int8" and not data and "int8" not in model.variants:
        raise HodError(
            "INT8 needs images, those that the model was fitted on: "
            "hod-edge build-engine MODEL --precision int8 --data DATA"
        )
    if precision in model.refused and not data:
        raise HodError(f"{model.refused[precision]} To compare them again, give --data.")
    with ExitStack() as resources:
        editor: Editor | None = None
        if makes_int8 or precision not in (None, model.precision) or precision in model.refused:
            editor = resources.enter_context(editing(path))  # a read-only model fails now
            model = editor.load()
        done = Prepared(precision or precisions(model)[0])
        stack = resources.enter_context(_read(data, model, progress)) if data else None
        if makes_int8 and stack:
            with needing_onnx():
                from hod_edge.deploy.quantise import int8_variant

            variant, done.int8 = int8_variant(model, stack, progress)
            model = replace(model, variants={**model.variants, "int8": variant})
        encode = _build(model, done, resources)
        if stack and done.precision != "fp32":
            done.comparison = changed, count = compare(model, done.precision, stack, encode)
            if changed > MOST_CHANGED * count:
                why = (
                    f"{done.precision.upper()} changes {changed} of {count} verdicts, more than "
                    f"{MOST_CHANGED:.0%}, so it is refused."
                )
                try:
                    if not makes_int8:  # a new variant is simply not added
                        editor = editor or resources.enter_context(editing(path))
                        _refuse(editor, model, done.precision, why)
                except HodError as error:
                    raise HodError(f"{why} Detectors will use it all the same: {error}") from error
                raise HodError(f"{why} Choose a higher --precision.")
        if editor:
            refused = {name: why for name, why in model.refused.items() if name != precision}
            _save(editor, replace(model, precision=precision, refused=refused))
    return done


def _read(data: Sequence[Data], model: Model, progress: bool) -> ImageStack:
    sources = list(map(open_source, data))
    joined = Source(chain.from_iterable(source.samples for source in sources), None)
    return ImageStack(joined, model.preprocessing, progress=progress)


def _build(model: Model, done: Prepared, resources: ExitStack) -> Encode | None:
    """Fills `done` in, and gives the engine if this machine can run it."""
    done.obstacle, encode = engine_obstacle(), None
    if done.obstacle:
        return None
    cached = CachedEngine(model, done.precision)
    cached.failure.remove()
    if gpu_present():
        with gpu_errors():
            from hod_edge.backends.cuda import CudaBackend

        backend = resources.enter_context(closing(CudaBackend(model, done.precision)))
        done.tolerance_used, encode = backend.tolerance_used, encoder_of(backend)
    with cached.file.locked():
        built = cached.file.read() or cached.build()
    done.engine, done.nbytes, done.target = cached.file.path(built), len(built), tensorrt.target()
    return encode


def _refuse(editor: Editor, tested: Model, precision: str, why: str) -> None:
    model = editor.load()  # another command may have changed it meanwhile
    if model.graphs == tested.graphs:
        _save(editor, replace(model, refused={**model.refused, precision: why}))


def _save(editor: Editor, model: Model) -> None:
    editor.save(replace(model, last_change="build-engine", strays=()))


def frame_by_frame(graph: bytes) -> Encode:
    """An engine's graph on the CPU."""
    encode = CpuEncoder(graph)
    return lambda images: Outputs.joined(encode(image[None]) for image in images)


def compare(
    model: Model, precision: str, stack: ImageStack, encode: Encode | None = None
) -> Comparison:
    """The bank's own images are left out if there are others, since they would agree too easily."""
    fresh = ~np.isin(stack.hashes, model.fp32.scorer.bank.hashes)
    rows = np.flatnonzero(fresh if fresh.any() else ~fresh)
    rows = rows[stack.hashes[rows].argsort()[:_MOST_COMPARED]]
    encode = encode or frame_by_frame(engine_graph(model, precision))
    exact = model.fp32.flags(encode_images(CpuEncoder(model.fp32.graph), stack, rows).outputs)
    flags = model.variants[variant_of(precision)].flags(encode_images(encode, stack, rows).outputs)
    return Comparison(int((flags != exact).sum()), len(rows))
