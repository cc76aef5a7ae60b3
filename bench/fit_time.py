"""Time a one-class fit beside anomalib's PatchCore at its defaults, on FOLDER's JPEGs and PNGs.

Ours is the whole command, from start to exit, with its calibration. PatchCore is timed without its
imports or the loading of its weights. Its coreset can take hours, so it is stopped and projected.
"""

import sys
import tempfile
from pathlib import Path

import anomalib_peers
import click
from harness import hardware, output_option, print_table, write_results
from interfaces import measure


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--stop-at", default=10.0, help="Stop PatchCore at this many times our seconds.")
@output_option("fit_time.json")
def main(folder: Path, stop_at: float, output: Path) -> None:
    images = sorted(path for path in folder.rglob("*") if path.suffix in (".jpg", ".png"))
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-c", "from hod_edge.cli.main import main; main()", "fit"]
        used = measure([*command, folder, f"--output={scratch}/model.hod"])
    ours, peak = used["s"], used["MB"]
    theirs = anomalib_peers.Peer(anomalib_peers.DEFAULT).time_default_fit(images, stop_at * ours)
    times = {
        "hod-edge fit": ours,
        f"PatchCore, up to step {theirs.steps_done} of {theirs.steps}": theirs.seconds,
        "PatchCore, projected to its end": theirs.projected_seconds,
    }
    rows = [{"": name, "s": seconds, "x ours": seconds / ours} for name, seconds in times.items()]
    click.echo(f"{hardware()}\n{len(images)} images. Our fit peaked at {peak:.0f} MB.")
    print_table(rows)
    write_results(output, images=len(images), peak_mb=peak, patchcore=theirs._asdict(), fits=rows)


if __name__ == "__main__":
    main()
