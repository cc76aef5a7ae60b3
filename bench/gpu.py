"""Time the CUDA search and the whole detector, beside torch and CuPy where they are installed.

Searches are timed with everything already on the GPU, and checked against the CPU's. Without
TensorRT, torch runs the encoder inside the same CUDA graph, and the table says so.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import click
import numpy as np
from harness import hardware, print_table, time_repeats

from hod_edge import Detector, LorentzIndex
from hod_edge.backends.engines import tensorrt
from hod_edge.cli.output import plain_messages
from hod_edge.cuda.availability import require_gpu
from hod_edge.cuda.driver import gpu
from hod_edge.cuda.memory import Buffer
from hod_edge.cuda.stream import CudaGraph, CudaStream
from hod_edge.search.index_cuda import FOUND, DeviceBank


class Case(NamedTuple):
    rows: int
    dim: int
    k: int
    queries: int


SEARCHES = [
    Case(2000, 16, 5, 1),
    Case(2000, 64, 5, 1),
    Case(1024, 16, 1, 100),  # a frame's patches, in a default model of several classes
    Case(3136, 64, 1, 256),  # and where patches lead
    *(Case(50_000, dim, 50, 10_000) for dim in (2, 16, 128)),
    *(Case(50_000, 16, k, 10_000) for k in (200, 1000)),
]
SMOKE = [Case(300, 16, 5, 1), Case(300, 16, 50, 40), Case(300, 64, 1, 40)]
SECONDS = 0.1  # for each timing
PER_GRAPH = 20  # short searches queued at a time, or the wait for them is what gets timed


def has_peers() -> bool:
    return bool(find_spec("torch")) and import_module("torch").cuda.is_available()


def microseconds(work: Callable[[], object]) -> float:
    """The median of `work`, which must return only once the GPU has finished."""
    (once,) = time_repeats(work, 1, warm_up=1)
    return 1e6 * float(np.median(time_repeats(work, 1 + int(SECONDS / once))))


def queued(stream: CudaStream, enqueue: Callable[[], object], count: int, as_graph: bool) -> float:
    """Microseconds for each of `count` calls in a row."""

    def several() -> None:
        for _ in range(count):
            enqueue()

    launch = CudaGraph(stream, several).launch if as_graph else several

    def work() -> None:
        launch()
        stream.synchronize()

    return microseconds(work) / count


def bytes_per_microsecond(stream: CudaStream) -> float:
    """Read and written by a copy too large for the caches."""
    source, target = Buffer(128 << 20), Buffer(128 << 20)
    copy = partial(stream.copy, target.address, source.address, source.nbytes)
    return 2 * source.nbytes / queued(stream, copy, PER_GRAPH, as_graph=False)


def floor(case: Case, bank_bytes: int, bandwidth: float) -> tuple[float, str]:
    """Microseconds to read the bank once, or to subtract and multiply-add every coordinate."""
    lanes = gpu().multiprocessors * (64 if gpu().architecture in ("sm_75", "sm_80") else 128)
    per_microsecond = lanes * gpu().attribute("CLOCK_RATE") / 1000
    arithmetic = 2 * case.dim * case.rows * case.queries / per_microsecond
    return max((arithmetic, "arithmetic"), (bank_bytes / bandwidth, "memory"))


def time_search(case: Case, stream: CudaStream, bandwidth: float) -> dict[str, object]:
    rng, total = np.random.default_rng(0), case.rows + case.queries
    vectors = 2 * rng.normal(size=(10, case.dim))[rng.integers(10, size=total)]
    vectors = (vectors + 0.5 * rng.normal(size=vectors.shape)) / case.dim**0.5
    bank, queries = np.split(vectors.astype(np.float32), [case.rows])

    device_bank, heads = DeviceBank(stream, bank, 1.0), stream.upload(queries)
    found = Buffer(case.queries * case.k * FOUND.itemsize)
    enqueue = partial(device_bank.enqueue, case.queries, case.k, heads.address, 0, found.address)
    count = PER_GRAPH if case.queries < 1000 else 1
    eager, captured = (queued(stream, enqueue, count, as_graph) for as_graph in (False, True))
    distances = stream.download(found, FOUND)["distance"].reshape(case.queries, case.k)
    expected, _ = LorentzIndex(bank, device="cpu").search(queries[:200], case.k)
    np.testing.assert_allclose(distances[:200], expected, atol=1e-4)

    peers: dict[str, float] = {}
    if has_peers():
        import gpu_peers

        for name, work in gpu_peers.searches(bank, queries, case.k, count):
            peers[name] = min(peers.get(name, np.inf), microseconds(work) / count)
    ours, (least, kind) = min(eager, captured), floor(case, device_bank.nbytes, bandwidth)
    return {
        "bank": f"{case.rows} x {case.dim}",
        "k": case.k,
        "queries": case.queries,
        "ours": eager,
        "ours, graph": captured,
        **peers,
        "best peer / ours": min(peers.values(), default=np.nan) / ours,
        "ours / limit": ours / least,
        "limit": kind,
    }


def time_frames(detector: Detector, stream: CudaStream) -> list[dict[str, object]]:
    warnings.filterwarnings("ignore", ".*aspect ratio")
    frame = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    uploaded = stream.upload(frame)
    interface = {**frame.__array_interface__, "data": (uploaded.address, False)}
    on_gpu = SimpleNamespace(__cuda_array_interface__=interface)
    frames: dict[str, Any] = {"host": frame, "GPU": on_gpu}
    rows = []
    for place, given in frames.items():
        ours, eager = microseconds(partial(detector.is_ood, given)), np.nan
        if has_peers() and find_spec("timm"):
            import gpu_peers

            eager = min(map(microseconds, gpu_peers.pipelines(detector.model, frame, place)))
        figures = {"ours": ours, "eager torch": eager, "torch / ours": eager / ours}
        rows.append({"input": f"1080p frame on the {place}", **figures})
    return rows


def describe(detector: Detector) -> str:
    settings, (height, width) = detector.model.settings, detector.model.preprocessing.shape
    model = f"{settings.focus} focus, {settings.backbone} at {width} x {height}"
    return f"{model}, {detector.precision}, {tensorrt.target()}"


def choose_encoder(use_torch: bool) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests/cuda/stand_ins"))
    import stand_in

    if use_torch or stand_in.needed():
        from torch_encoder import TorchRunner

        click.echo("torch runs the encoder, in TensorRT's place.")
        stand_in.install(TorchRunner)


@click.command(help=__doc__)
@click.option("--model", "models", type=Path, multiple=True, help="[default: Detector()'s]")
@click.option("--stand-in", "use_torch", is_flag=True, help="Use torch even if TensorRT is there.")
@click.option("--smoke", is_flag=True, help="Only three small searches, to see that it runs.")
def main(models: tuple[Path, ...], use_torch: bool, smoke: bool) -> None:
    with plain_messages():
        require_gpu()
        with gpu():
            stream = CudaStream()
            bandwidth = bytes_per_microsecond(stream)
            click.echo(
                ", ".join([gpu().name, f"CUDA {gpu().driver_version}", *hardware().values()])
            )
            click.echo(f"\nSearch, in microseconds. A copy moves {bandwidth / 1e3:,.0f} GB/s.")
            rows = []
            for case in SMOKE if smoke else SEARCHES:
                rows.append(time_search(case, stream, bandwidth))
                click.echo(rows[-1], err=True)  # in case the run is cut short
            print_table(rows)
            choose_encoder(use_torch)
            for model in models or [None]:
                with Detector(model, device="cuda") as detector:
                    click.echo(f"\nis_ood, in microseconds: {describe(detector)}")
                    print_table(time_frames(detector, stream))


if __name__ == "__main__":
    main()
