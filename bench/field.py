"""What happens after a fit: teaching a class on the device, and watching later footage.

python bench/field.py --data FOLDER

FOLDER holds camera/<set>/{train,test}/<class>/ and video/{vtest.avi,cup.mp4}.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from itertools import chain, islice
from pathlib import Path

import click
import cv2
import numpy as np
from harness import hardware, print_table, timed

import hod_edge
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.bank.encoding import encode_images
from hod_edge.data.sources import Source, open_source
from hod_edge.data.stack import ImageStack
from hod_edge.data.video import Recording
from hod_edge.model.file import load_model
from hod_edge.model.model import Encoded, Model

TAUGHT, SPLICED = 100, 30  # images of a new class, and frames of the other video

Row = dict[str, object]


def teach(camera: Path, name: str, scratch: Path) -> Row:
    """Add each class of each other set to the model of set `name`, one at a time."""
    fitted, changed = scratch / "fitted.hod", scratch / "changed.hod"
    hod_edge.fit(camera / name / "train", output=fitted, progress=False).close()
    before = load_model(fitted)
    encode, tests = CpuEncoder(before.fp32.graph), {}
    for folder in sorted(camera.glob("*/test")):
        with ImageStack(folder, before.preprocessing) as stack:
            tests[folder.parent.name] = encode_images(encode, stack, np.arange(len(stack)))

    results = []
    for folder in sorted(camera.glob("*/train/*")):
        if (origin := folder.parents[1].name) == name:
            continue
        samples = list(open_source(folder).samples)
        picked = np.sort(np.random.default_rng(0).permutation(len(samples))[:TAUGHT])
        shutil.copy(fitted, changed)
        source = Source([samples[row] for row in picked], len(picked))
        add = partial(hod_edge.bank_add, changed, source, label=folder.name, device="cpu")
        update, seconds = timed(add, time.process_time)
        after = update.after
        fresh = tests[origin][tests[origin].labels == folder.name]
        others = [rows for other, rows in tests.items() if other not in (name, origin)]
        wrong = sum(others[1:], others[0])
        fall = _flagged(before, wrong) - _flagged(after, wrong)
        results.append((_flagged(after, fresh), fall, _flagged(after, tests[name]), seconds))
        click.echo(f"{name} + {folder.name}: {np.round(results[-1], 1)}", err=True)
    flagged, falls, false_alarms, times = np.array(results).T
    return {
        "model": name,
        "classes": len(results),
        "flagged %, median / worst": f"{np.median(flagged):.1f} / {flagged.max():.1f}",
        "over 20": int((flagged > 20).sum()),
        "catch lost, median / worst": f"{np.median(falls):.1f} / {falls.max():.1f}",
        "over 2": int((falls > 2).sum()),
        "false alarms %": f"{_flagged(before, tests[name]):.1f} -> {np.median(false_alarms):.1f}",
        "CPU s": float(np.median(times)),
    }


def _flagged(model: Model, images: Encoded) -> float:
    return 100 * float(model.fp32.flags(images.outputs).mean())


def watch_later(videos: Path, scratch: Path) -> list[Row]:
    """Fit on the first 70% of vtest.avi and watch the rest, as it is and with cup.mp4 cut in."""
    street, cup = Recording(videos / "vtest.avi"), Recording(videos / "cup.mp4")
    cut = int(0.7 * street.length)
    middle = (cut + street.length) // 2

    def part(recording: Recording, start: int, stop: int | None) -> Iterable[np.ndarray]:
        return (frame.pixels.array[..., ::-1] for frame in islice(recording, start, stop))

    def lossless(frames: Iterable[np.ndarray]) -> Path:
        path, size = scratch / "clip.avi", (768, 576)
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"HFYU"), 10, size)
        for frame in frames:
            writer.write(cv2.resize(frame, size))
        writer.release()
        return path

    clips = {
        "the last 30%": part(street, cut, None),
        f"with cup.mp4 at {middle - cut} to {middle - cut + SPLICED - 1}": chain(
            part(street, cut, middle), part(cup, 0, SPLICED), part(street, middle, None)
        ),
    }
    rows: list[Row] = []
    model = scratch / "street.hod"
    with hod_edge.fit(lossless(part(street, 0, cut)), output=model, progress=False) as detector:
        for name, frames in clips.items():
            *events, summary = hod_edge.Watch(detector, lossless(frames)).events()
            rows.append(
                {
                    "footage": name,
                    "frames": summary["frames"],
                    "flagged %": 100 * summary["flagged"] / summary["frames"],
                    "events": ", ".join(f"{e['event']} {e['frame']}" for e in events) or "none",
                }
            )
    return rows


def fit_memory(videos: Path, count: int, scratch: Path) -> Row:
    """The peak memory of a fit on the first `count` frames of vtest.avi, as JPEG files."""
    folder = scratch / str(count)
    folder.mkdir()
    pixels = 0
    for number, _, frame in islice(Recording(videos / "vtest.avi"), count):
        cv2.imwrite(str(folder / f"{number}.jpg"), frame.array[..., ::-1])
        pixels += frame.array.nbytes
    program = "import sys, hod_edge; hod_edge.fit(sys.argv[1], output=sys.argv[2], progress=False)"
    child = subprocess.Popen([sys.executable, "-c", program, folder, scratch / "memory.hod"])
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise click.ClickException("The fit failed.")
    return {"images": count, "pixels, MB": pixels / 1e6, "peak memory, MB": usage.ru_maxrss / 977}


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--only", type=click.Choice(["memory", "watch", "teach"]))
def main(data: Path, only: str | None) -> None:
    click.echo(", ".join(f"{key}: {value}" for key, value in hardware().items()))
    with tempfile.TemporaryDirectory() as scratch:
        if only in (None, "memory"):  # first, since a child's peak starts from its parent's
            print_table([fit_memory(data / "video", n, Path(scratch)) for n in (79, 790)])
        if only in (None, "watch"):
            print_table(watch_later(data / "video", Path(scratch)))
        if only in (None, "teach"):
            names = sorted(folder.parent.name for folder in data.glob("camera/*/train"))
            print_table([teach(data / "camera", name, Path(scratch)) for name in names])


if __name__ == "__main__":
    main()
