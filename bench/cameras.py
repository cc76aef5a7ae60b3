"""What `watch` costs beyond decoding and a verdict, and how many cameras `serve` holds.

VIDEO is stretched to 1080p and encoded as a camera would: H.264, BT.709, no B-frames. MODEL should
be fitted on its scene. Linux only. The streams' sender runs on the same cores as their readers.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

import av
import click
import numpy as np
from harness import hardware, output_option, print_table, timed, write_results
from soak import running

from hod_edge import Detector, HodWarning, Watch

WIDTH, HEIGHT, BITS_A_FRAME = 1920, 1080, 240_000
TURN = 10  # frames
HELD = 0.95  # of the frames of every camera
WARM_UP, MOST_WARM_UP = 3.0, 40.0  # seconds
DECODING, OWN, RGB = "decoding", "decoding, verdict on its planes", "decoding, verdict on ready RGB"
WATCH = "watch"


def encode(video: Path, path: Path, frames: int, fps: int) -> list[bytes]:
    """Write a bare stream, which can be played in a loop, and return its packets."""
    packets: list[bytes] = []
    codec: Any = av.CodecContext.create("libx264", "w")
    options = {"preset": "veryfast", "bf": "0", "g": "50", "b": str(BITS_A_FRAME * fps)}
    codec.width, codec.height, codec.pix_fmt, codec.colorspace = WIDTH, HEIGHT, "yuv420p", 1
    codec.framerate, codec.time_base, codec.options = Fraction(fps), Fraction(1, fps), options
    with av.open(str(video)) as container:
        for number, frame in enumerate(islice(container.decode(video=0), frames)):
            frame = frame.reformat(WIDTH, HEIGHT, "yuv420p", dst_colorspace="ITU709")
            frame.pts, frame.time_base, frame.pict_type = number, codec.time_base, 0
            packets += map(bytes, codec.encode(frame))
    packets += map(bytes, codec.encode())
    path.write_bytes(b"".join(packets))
    return packets


def decoded(source: Path | str) -> Generator[av.VideoFrame, None, None]:
    """In one thread, which takes the least CPU."""
    with av.open(str(source), options={"fpsprobesize": "0"}) as container:
        container.streams.video[0].codec_context.thread_type = "NONE"
        yield from container.decode(video=0)


def frame_costs(detector: Detector, clip: Path, frames: int, rounds: int) -> dict[str, float]:
    """CPU seconds a frame, of all threads. The loops take turns, so any load falls on them all."""
    ready = [frame.to_ndarray(format="rgb24") for frame in islice(decoded(clip), 8)]

    def take_turn(loop: Iterator[object]) -> None:
        for _ in range(TURN):
            next(loop)
        time.sleep(0.03)  # for a decoder's threads to finish on their own account

    seconds: dict[str, list[float]] = {}
    for _ in range(rounds):
        loops: dict[str, Any] = {
            DECODING: decoded(clip),
            OWN: (detector.predict(frame) for frame in decoded(clip)),
            RGB: (detector.predict(rgb) for _, rgb in zip(decoded(clip), cycle(ready))),
            WATCH: iter(Watch(detector, clip)),
        }
        for turn in range(frames // TURN):
            for name, loop in loops.items():
                _, spent = timed(partial(take_turn, loop), time.process_time)
                seconds.setdefault(name, []).extend([spent / TURN] if turn else [])  # not opening
        for loop in loops.values():
            loop.close()
    return {name: float(np.mean(spent)) for name, spent in seconds.items()}


class Cameras(ThreadingHTTPServer):
    """Plays `packets` in a loop, in real time, to everyone who connects."""

    request_queue_size = 1024

    def __init__(self, packets: list[bytes], fps: int) -> None:
        super().__init__(("127.0.0.1", 0), _Stream)
        self.packets, self.fps = packets, fps
        self.address = f"http://127.0.0.1:{self.server_port}/camera.h264"


class _Stream(BaseHTTPRequestHandler):
    server: Cameras

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        start = time.monotonic() + np.random.default_rng().random()  # cameras are not in step
        with suppress(OSError):
            for number, packet in enumerate(cycle(self.server.packets)):
                time.sleep(max(start + number / self.server.fps - time.monotonic(), 0))
                self.wfile.write(packet)

    def log_message(self, *_: Any) -> None:
        pass


def least_share(frames: Callable[[], list[int]], fps: int, seconds: float) -> float:
    """Of the frames that were due from the worst-served camera, once all have begun."""
    deadline = time.monotonic() + MOST_WARM_UP
    while not all(frames()) and time.monotonic() < deadline:
        time.sleep(0.5)
    time.sleep(WARM_UP)
    before, start = frames(), time.monotonic()
    time.sleep(seconds)
    return float(np.subtract(frames(), before).min() / (fps * (time.monotonic() - start)))


def share_decoded(cameras: Cameras, seconds: float, number: int) -> float:
    frames, stopping = [0] * number, threading.Event()

    def read(camera: int) -> None:
        with closing(decoded(cameras.address)) as stream:
            while not stopping.is_set() and next(stream, None):
                frames[camera] += 1

    readers = [threading.Thread(target=read, args=(camera,)) for camera in range(number)]
    for reader in readers:
        reader.start()
    try:
        return least_share(frames.copy, cameras.fps, seconds)
    finally:
        stopping.set()
        for reader in readers:
            reader.join()


def share_served(model: Path, cameras: Cameras, seconds: float, number: int) -> float:
    command = [sys.executable, "-c", "from hod_edge.cli.main import main; main()", "serve", model]
    command += [f"--camera={camera}={cameras.address}" for camera in range(number)]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as folder,
        running(*command, "--port=0", "--device=cpu", f"--save={folder}", **pipes) as server,
    ):
        address = next(line for line in server.stderr or () if line.startswith("Serving at"))
        port = int(address.rpartition(":")[2])

        def judged() -> list[int]:
            with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                connection.request("GET", "/health")
                return [
                    camera["frames"] for camera in json.load(connection.getresponse())["cameras"]
                ]

        return least_share(judged, cameras.fps, seconds)


def most_held(share: Callable[[int], float], guess: int) -> int:
    """Steps from `guess`, by twice as much each time, until the limit is passed. Then bisects."""

    def holds(number: int) -> bool:
        found = share(number)
        click.echo(f"{number} cameras: {found:.1%} of the frames of the worst", err=True)
        return found >= HELD

    low, high, number = 0, None, max(guess, 1)
    for step in (2**power for power in count()):
        low, high = (number, high) if holds(number) else (low, number)
        if high == low + 1:
            break
        number = low + step if high is None else (low + high) // 2 if low else max(high - step, 1)
    return low


@click.command(context_settings={"show_default": True})
@click.argument("model", type=Path)
@click.argument("video", type=click.Path(exists=True, path_type=Path))
@click.option("--watch-only", is_flag=True, help="Leave out the count of cameras.")
@click.option("--frames", type=click.IntRange(2 * TURN), default=200, help="Of VIDEO.")
@click.option("--rounds", type=click.IntRange(1), default=5, help="Passes over them.")
@click.option("--fps", type=click.IntRange(1), default=10, help="Of each camera.")
@click.option("--cores", type=click.IntRange(1), default=2)
@click.option("--seconds", type=click.FloatRange(1), default=20.0, help="For each count tried.")
@output_option("cameras.json")
def main(
    model: Path,
    video: Path,
    watch_only: bool,
    frames: int,
    rounds: int,
    fps: int,
    cores: int,
    seconds: float,
    output: Path,
) -> None:
    os.environ.pop("http_proxy", None)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    cores = len(os.sched_getaffinity(0))
    warnings.filterwarnings("ignore", "The frame is 1920 x 1080", HodWarning)
    with (
        tempfile.TemporaryDirectory() as folder,
        Detector(model, device="cpu", threads=1) as detector,
    ):
        packets = encode(video, clip := Path(folder, "camera.h264"), frames, fps)
        costs = frame_costs(detector, clip, len(packets), rounds)
        flagged = np.mean(detector.score(decoded(clip)) > detector.threshold)
    click.echo(f"{', '.join(hardware().values())}. {flagged:.0%} of the frames are flagged.")
    loops = [
        {"loop": name, "CPU ms a frame": 1e3 * cost, "watch / this": costs[WATCH] / cost}
        for name, cost in costs.items()
    ]
    print_table(loops)
    write_results(output, flagged=flagged, loops=loops)
    if watch_only:
        return
    with Cameras(packets, fps) as cameras:
        threading.Thread(target=cameras.serve_forever, daemon=True).start()
        trials = {
            "decoding alone": (partial(share_decoded, cameras, seconds), costs[DECODING]),
            "serve": (partial(share_served, model, cameras, seconds), costs[WATCH]),
        }
        column = f"cameras at {fps} frames a second on {cores} cores"
        rows = [
            {"reader": name, column: most_held(share, int(0.85 * cores / (fps * cost)))}
            for name, (share, cost) in trials.items()
        ]
        cameras.shutdown()
    print_table(rows)
    write_results(output, flagged=flagged, loops=loops, cameras=rows)


if __name__ == "__main__":
    main()
