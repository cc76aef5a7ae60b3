"""From a model to an engine that has passed its probes, building and falling back as needed."""

import warnings
from contextlib import suppress

from hod_edge.backends.engines.engine import Engine
from hod_edge.backends.engines.plans import Plan, precisions
from hod_edge.backends.engines.probing import check_probes
from hod_edge.cuda.stream import Stream
from hod_edge.errors import HodError, HodWarning
from hod_edge.model.model import Model


def load_engine(plan: Plan, stream: Stream) -> Engine:
    """The cached engine if it loads and passes, else a new one."""

    def checked(data: bytes) -> Engine:
        engine = Engine(data, stream)
        check_probes(engine.encode, plan.model, plan.precision)
        return engine

    with plan.file.locked():
        if cached := plan.file.read():
            with suppress(HodError):
                return checked(cached)
        return checked(plan.build())


def best_engine(model: Model, stream: Stream) -> tuple[Engine, str]:
    """The engine of the lowest precision that works, and that precision."""
    failures: list[tuple[Plan, str]] = []
    for precision in precisions(model):
        plan = Plan(model, precision)
        try:
            if refusal := plan.refusal.read():
                raise HodError(refusal.decode())
            engine = load_engine(plan, stream)
        except HodError as error:
            if precision == "fp32":
                raise
            failures.append((plan, str(error)))
        else:
            break
    # Only now is it clear that the precision was at fault, and not the machine.
    for plan, reason in failures:
        if not plan.refusal.read():
            plan.refusal.write(reason.encode())
        warnings.warn(
            f"Running in {precision.upper()}, not {plan.precision.upper()}. {reason} Try again, or "
            "settle for this, with `hod-edge build-engine MODEL --precision ...`.",
            HodWarning,
            stacklevel=2,
        )
    return engine, precision
