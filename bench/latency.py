"""Time a frame's way to its verdict, stage by stage and end to end, with cold caches."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import numpy as np
from harness import (
    camera_frames,
    hardware,
    output_option,
    peak_megabytes,
    print_table,
    time_calls,
    write_results,
)

from hod_edge import Detector, HodError
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.cli.output import json_option, plain_messages
from hod_edge.frames.pixels import as_pixels
from hod_edge.model.summary import summarise

_FACTS = "backbone", "input_size", "dim", "bank_rows", "patch_bank_rows"
WHOLE, WITH_HEAT = "end to end", "with heat map"


def cpu_stages(
    detector: Detector, frames: list[np.ndarray], threads: int
) -> dict[str, Callable[[int], object]]:
    model = detector.model
    encode, scorer = CpuEncoder(model.fp32.graph, threads), model.fp32.scorer

    def resize(count: int) -> np.ndarray:
        return model.preprocessing(as_pixels(frames[count % len(frames)]))[None]

    image = resize(0)
    outputs = encode(image)
    query = scorer.embed(outputs)
    stages: dict[str, Callable[[int], object]] = {
        "resize": resize,
        "encoder": lambda _: encode(image),
        "novelty": lambda _: scorer.embed(outputs),
        "search": lambda _: scorer.index.search(query, scorer.k, threads),
    }
    if patches := scorer.patches:
        stages["patch search"] = lambda _: patches.distances(outputs.patches, threads)
    return stages


def wants_patchcore(asked: bool | None, comparable: bool) -> bool:
    installed = find_spec("anomalib") is not None
    if asked and not installed:
        raise HodError('--anomalib needs pip install -e ".[anomalib]".')
    return comparable and installed if asked is None else asked


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--model", type=Path, help="[default: the one that Detector() opens]")
@click.option("--frame", default=(1920, 1080), type=(click.IntRange(1),) * 2, metavar="W H")
@click.option("--device", default="auto", type=click.Choice(["auto", "cpu", "cuda"]))
@click.option("--threads", default=1, type=click.IntRange(1))
@click.option("--repeats", default=100, type=click.IntRange(1))
@click.option("--peers", is_flag=True, help="Time other pipelines too. Needs the bench extra.")
@click.option(
    "--anomalib/--no-anomalib",
    default=None,
    help="Time its PatchCore too. [default: with --peers and a one-class model, if installed]",
)
@output_option("latency.json")
@json_option
def main(
    model: Path | None,
    frame: tuple[int, int],
    device: str,
    threads: int,
    repeats: int,
    peers: bool,
    anomalib: bool | None,
    output: Path,
    as_json: bool,
) -> None:
    with plain_messages():
        detector = Detector(model, device=device, threads=threads)
        frames = camera_frames(frame[1], frame[0])
        detector.score(frames)
        memory = peak_megabytes()  # before the second encoder and the peers are loaded

        calls = cpu_stages(detector, frames, threads) if detector.device == "cpu" else {}
        calls[WHOLE] = lambda count: detector.is_ood(frames[count % len(frames)])
        if detector.predict(frames[0]).heat is not None:
            calls[WITH_HEAT] = lambda count: detector.predict(frames[count % len(frames)]).heat
        rivals = {}
        if peers:
            from peers import pipelines

            rivals = pipelines(detector.model, frames, threads)
        if wants_patchcore(anomalib, peers and len(detector.model.classes) == 1):
            import anomalib_peers

            rivals |= anomalib_peers.pipelines(frames, threads)
        times = time_calls(calls | rivals, repeats, cold=True)

    facts = summarise(detector.model)
    report: dict[str, dict[str, Any]] = {
        "hardware": hardware(),
        "run": {"device": detector.device, "threads": threads, "frame": f"{frame[0]}x{frame[1]}"},
        "model": {key: facts[key] for key in _FACTS},
        "memory": {
            "process_peak_mb": round(memory),
            "frames_mb": round(sum(frame.nbytes for frame in frames) / 1e6),
            "model_bytes": detector.path.stat().st_size,
            "bank_bytes": facts["bank_bytes"],
        },
    }
    text = write_results(output, **report, times=times)
    if as_json:
        click.echo(text)
        return
    for title, values in report.items():
        click.echo(f"{title}: " + ", ".join(f"{key} {value}" for key, value in values.items()))
    click.echo()
    ours = {"x ours": WHOLE} | ({"x ours with heat": WITH_HEAT} if WITH_HEAT in times else {})
    print_table(
        [
            {"": name, **t} | {x: t["p50_ms"] / times[call]["p50_ms"] for x, call in ours.items()}
            for name, t in times.items()
        ]
    )
    click.echo(f"\nWritten as JSON to {output}.")


if __name__ == "__main__":
    main()
