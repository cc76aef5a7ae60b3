"""Getting a model ready for a GPU in one precision, and refusing one that changes its verdicts."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from hod_edge.backends.cpu import CpuEncoder, Encode
from hod_edge.backends.engines import plans, tensorrt
from hod_edge.backends.engines.plans import Plan, variant_of
from hod_edge.backends.engines.probing import check_probes
from hod_edge.bank.variant import encode_rows, scores_against
from hod_edge.cuda.availability import gpu_present, require_gpu
from hod_edge.data.sources import Data, Source, open_source
from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError
from hod_edge.model.file import load_model
from hod_edge.model.model import Model
from hod_edge.model.store import update_model

MOST_CHANGED = 0.02  # of verdicts
_MOST_COMPARED = 2000  # images


def why_no_engine() -> str | None:
    """What keeps this machine from building engines, if anything does."""
    try:
        if gpu_present() or tensorrt.library().__name__ != tensorrt.RTX:
            require_gpu()
        tensorrt.target()
    except HodError as error:
        return str(error)
    return None


def prepare_engine(
    path: Path, precision: str | None, data: Sequence[Data] = (), *, progress: bool = False
) -> dict[str, str]:
    """Do as much as this machine can, and return what was done, by heading.

    With `data`, verdicts are compared with FP32's, and "int8" adds its variant to the model. A
    `precision` that is named, and passes, is what detectors on this machine use from then on.
    """
    model, report = load_model(path), {}
    with ExitStack() as resources:
        stack = resources.enter_context(_read(data, model, progress)) if data else None

        def with_int8(model: Model) -> Model:
            with plans.needing_onnx():
                from hod_edge.deploy.quantise import int8_variant

            assert stack is not None
            variant, report["INT8"] = int8_variant(model, stack, progress)
            model = replace(model, variants={**model.variants, "int8": variant})
            report.update(_build_and_check(model, "int8", stack))
            return model

        if precision == "int8" and data:
            model = update_model(path, with_int8)
        elif precision == "int8" and "int8" not in model.variants:
            raise HodError(
                "INT8 needs images, those that the model was fitted on: "
                "hod-edge build-engine MODEL --precision int8 --data DATA"
            )
        else:
            report = _build_and_check(model, precision or plans.precisions(model)[0], stack)
    if precision:
        plans.choose_precision(model, precision)
    return report


def _read(data: Sequence[Data], model: Model, progress: bool) -> ImageStack:
    sources = list(map(open_source, data))
    joined = Source(chain.from_iterable(source.samples for source in sources), None)
    return ImageStack(joined, model.preprocessing, progress=progress)


def _build_and_check(model: Model, precision: str, stack: ImageStack | None) -> dict[str, str]:
    report = {"Precision": precision.upper()}
    plan, encode = None, None
    if obstacle := why_no_engine():
        report["Engine"] = f"none built, so the model runs on the CPU here. {obstacle}"
        report["On a GPU"] = "copy the model to the device and run `hod-edge build-engine MODEL`"
    else:
        plan = Plan(model, precision)
        encode = _load(plan) if gpu_present() else None
        with plan.file.locked():
            built = plan.file.read() or plan.build()
        report["Engine"] = f"{plan.file.path(built)}, {len(built) / 1e6:.1f} MB"
        report["Built for"] = tensorrt.target()
        if encode:
            used = check_probes(encode, model, precision)
            report["Probes"] = f"passed, using {used:.0%} of the tolerance"
        else:
            report["Probes"] = "not run: there is no GPU here to load the engine"

    if stack is not None and precision != "fp32":
        how = "through the engine" if encode else "with the engine's graph on the CPU"
        changed, count = changed_verdicts(model, precision, stack, encode)
        report["Verdicts"] = f"{changed} of {count} differ from FP32's, {how}"
        if changed > MOST_CHANGED * count:
            reason = (
                f"{precision.upper()} changes {changed} of {count} verdicts, more than "
                f"{MOST_CHANGED:.0%}, so it is refused."
            )
            if plan:
                plan.refusal.write(reason.encode())
            raise HodError(f"{reason} Choose a higher --precision.")
    if plan:
        plan.refusal.remove()
    return report


def _load(plan: Plan) -> Encode:
    from hod_edge.backends.engines.loading import load_engine
    from hod_edge.cuda.driver import gpu
    from hod_edge.cuda.stream import Stream

    with gpu():
        return load_engine(plan, Stream()).encode


def frame_by_frame(graph: bytes) -> Encode:
    """An engine's graph on the CPU."""
    encode = CpuEncoder(graph)

    def encode_each(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heads, features = zip(*(encode(image[None]) for image in images), strict=True)
        return np.concatenate(heads), np.concatenate(features)

    return encode_each


def changed_verdicts(
    model: Model, precision: str, stack: ImageStack, encode: Encode | None = None
) -> tuple[int, int]:
    """How many verdicts differ from FP32's on the CPU, and out of how many.

    The bank's own images are left out if there are others, since they would agree too easily.
    """
    encode = encode or frame_by_frame(plans.engine_graph(model, precision))
    fresh = ~np.isin(stack.hashes, model.variants["fp32"].bank.hashes)
    rows = np.flatnonzero(fresh if fresh.any() else ~fresh)
    rows = rows[stack.hashes[rows].argsort()[:_MOST_COMPARED]]

    def verdicts(name: str, encode: Encode) -> np.ndarray:
        variant, encodings = model.variants[name], encode_rows(encode, stack, rows)
        scores = scores_against(variant.bank, encodings, variant.novelty, model.settings)
        return scores > model.calibration(name).threshold

    exact = verdicts("fp32", CpuEncoder(model.variants["fp32"].graph))
    return int((verdicts(variant_of(precision), encode) != exact).sum()), len(rows)
