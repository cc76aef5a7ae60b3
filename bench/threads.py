"""Time a verdict on one thread, on every core and by default: alone, and with every core busy."""

import sys
from contextlib import ExitStack
from pathlib import Path

import click
import numpy as np
from harness import camera_frames, durations, hardware, output_option, print_table, write_results
from soak import running

from hod_edge import Detector
from hod_edge.cli.output import plain_messages
from hod_edge.cores import usable_cores


def mean_times(model: Path | None, frames: list[np.ndarray], repeats: int) -> dict[str, float]:
    """Means, because they count the default's trials and the stalls that a median would hide."""
    choices = {"one thread": 1, "every core": usable_cores(), "default": None}
    detectors = {name: Detector(model, device="cpu", threads=n) for name, n in choices.items()}
    calls = {
        name: lambda count, detector=detector: detector.is_ood(frames[count % len(frames)])
        for name, detector in detectors.items()
    }
    return {f"{name} ms": 1e3 * s.mean() for name, s in durations(calls, repeats, 1).items()}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--model", type=Path, help="[default: the one that Detector() opens]")
@click.option("--repeats", default=600, type=click.IntRange(1))
@output_option("threads.json")
@plain_messages()
def main(model: Path | None, repeats: int, output: Path) -> None:
    frames, rows = camera_frames(1080, 1920), []
    for busy in (0, usable_cores()):
        with ExitStack() as others:
            for _ in range(busy):
                others.enter_context(running(sys.executable, "-c", "while True: pass"))
            rows.append({"busy processes": busy} | mean_times(model, frames, repeats))
    click.echo(hardware())
    print_table(rows)
    write_results(output, verdicts=rows)


if __name__ == "__main__":
    main()
