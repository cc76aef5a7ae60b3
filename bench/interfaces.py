"""Time every command at one size and at ten times that, each in a process of its own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import cv2
import numpy as np
from harness import camera_frames, hardware, output_option, print_table, timed, write_results
from PIL import Image

from hod_edge import sample

HOD_EDGE = str(Path(sys.executable).with_name("hod-edge"))
BATCH = """
import sys, numpy, hod_edge
images = numpy.random.default_rng(0).integers(256, size=(int(sys.argv[2]), 96, 96, 3), dtype="u1")
hod_edge.Detector(sys.argv[1]).score(images)
"""
RMD = """
import sys, numpy, hod_edge
rows = numpy.random.default_rng(0).standard_normal((int(sys.argv[1]), 512), "f4")
hod_edge.OODMetric(rows, numpy.arange(len(rows)) % 10).compute_rmd(rows)
"""
GUARD = """
import sys, numpy, hod_edge
rows = numpy.random.default_rng(0).standard_normal((int(sys.argv[1]), 512), "f4")
guard = hod_edge.Guard.fit(rows, numpy.arange(len(rows)) % 10)
guard.score(rows)
guard.save(sys.argv[2])
"""
# The peak memory is the server's, which is the larger.
POST = """
import http.client, pathlib, subprocess, sys
program, model, folder = sys.argv[1:]
command = [program, "serve", model, "--port=0"]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
    try:
        address = next(line for line in server.stderr if line.startswith("Serving at"))
        connection = http.client.HTTPConnection("127.0.0.1", int(address.rpartition(":")[2]))
        for path in pathlib.Path(folder).rglob("*.jpg"):
            connection.request("POST", "/predict", path.read_bytes())
            answer = connection.getresponse()
            assert (body := answer.read()) and answer.status == 200, body
    finally:
        server.terminate()
"""
# A child's peak memory starts from its parent's, so each command is started from a small one.
WATCHER = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(bool(status))
"""

Job = tuple[str, int, list[object]]  # what, on how many items, the command


def measure(command: list[object]) -> dict[str, float]:
    """Seconds from start to exit, CPU seconds, and peak megabytes on Linux."""
    watched = [sys.executable, "-S", "-c", WATCHER, *map(str, command)]
    done, seconds = timed(lambda: subprocess.run(watched, capture_output=True, text=True))
    if done.returncode:
        raise click.ClickException(done.stderr)
    cpu_seconds, peak = map(float, done.stdout.split())
    return {"s": seconds, "CPU s": cpu_seconds, "MB": peak * 1024 / 1e6}


def pictures(source: Path, count: int, folder: Path) -> Path:
    """A folder of 320 x 240 JPEGs in class folders: sample images, in ever new tints."""
    with np.load(source) as file:
        images, labels = file["images"], file["classes"][file["labels"]]
    rng = np.random.default_rng(0)
    for row in range(count):
        path = folder / labels[row % len(images)] / f"{row}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        tinted = images[row % len(images), :, :, None] * rng.uniform(0.7, 1, 3)
        Image.fromarray(tinted.astype(np.uint8)).resize((320, 240)).save(path)
    return folder


def photos(count: int, folder: Path, height: int, width: int) -> Path:
    folder.mkdir()
    Image.fromarray(camera_frames(height, width, 1)[0]).save(folder / "0.jpg", quality=92)
    for row in range(1, count):
        os.link(folder / "0.jpg", folder / f"{row}.jpg")
    return folder


def video(count: int, path: Path) -> Path:
    frames = camera_frames(720, 1280)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, (1280, 720))
    for row in range(count):
        writer.write(np.roll(frames[row // 30 % len(frames)], row, axis=1))
    writer.release()
    return path


def jobs(scale: int, folder: Path) -> Iterator[Job]:
    folder.mkdir()
    model, count = folder / "model.hod", 100 * scale
    train = pictures(sample.TRAIN, 2 * count, folder / "train")
    known = pictures(sample.TEST, count, folder / "known")
    unknown = pictures(sample.UNKNOWN, count, folder / "unknown")
    large = photos(4 * scale, folder / "photos", 3000, 4000)
    yield "fit", 2 * count, [HOD_EDGE, "fit", train, "--output", model]
    if scale == 1:
        frame = photos(1, folder / "frame", 1080, 1920) / "0.jpg"
        yield "first verdict, 1080p", 1, [HOD_EDGE, "predict", model, frame]
    yield "predict", count, [HOD_EDGE, "predict", model, known]
    yield "predict, 12 MP", 4 * scale, [HOD_EDGE, "predict", model, large]
    yield "POST /predict", count, [sys.executable, "-c", POST, HOD_EDGE, model, known]
    yield "score(batch)", count, [sys.executable, "-c", BATCH, model, count]
    yield "watch, 720p", count, [HOD_EDGE, "watch", model, video(count, folder / "film.mp4")]
    evaluate = [HOD_EDGE, "eval", model, "--known", known, "--unknown", unknown]
    yield "eval", 2 * count, evaluate
    yield "eval --report", 2 * count, [*evaluate, "--report", folder / "report.html"]
    yield "export", 2 * count, [HOD_EDGE, "export", model, "--output", folder / "model.onnx"]
    yield "calibrate", count, [HOD_EDGE, "calibrate", model, known]
    yield "bank add", count, [HOD_EDGE, "bank", "add", model, unknown]
    yield "Guard, 512-d", 20 * count, [sys.executable, "-c", GUARD, 20 * count, folder / "a.guard"]
    yield "OODMetric, 512-d", 20 * count, [sys.executable, "-c", RMD, 20 * count]


@click.command(help=__doc__)
@output_option("interfaces.json")
def main(output: Path) -> None:
    rows: dict[str, dict[str, object]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for scale, prefix in ((1, ""), (10, "10x: ")):
            for name, count, command in jobs(scale, Path(scratch, str(scale))):
                row = rows.setdefault(name, {"": name, "items": count})
                row |= {prefix + unit: value for unit, value in measure(command).items()}
    click.echo(hardware())
    print_table([dict.fromkeys(rows["fit"], "") | row for row in rows.values()])
    write_results(output, commands=list(rows.values()))


if __name__ == "__main__":
    main()
