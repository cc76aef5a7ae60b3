"""hod-edge predict"""

import json
import os
from pathlib import Path

import click

from hod_edge.cli.output import device_option, json_option, printable
from hod_edge.data.folders import is_video_file, media_files
from hod_edge.data.stack import map_ahead
from hod_edge.detector.detector import Detector
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels, as_pixels


@click.command()
@click.argument("model", type=Path)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=Path)
@device_option
@json_option
def predict(model: Path, paths: tuple[Path, ...], device: str, as_json: bool) -> None:
    """Give a verdict on each image, or on every image under each folder."""
    is_folder = os.path.isdir  # Path's raises on a long address, and quotes it
    files = [file for path in paths for file in (media_files(path) if is_folder(path) else [path])]
    unreadable = 0
    with Detector(model, device=device) as detector:
        for file, pixels in zip(files, map_ahead(_read, files), strict=True):
            if isinstance(pixels, HodError):
                click.echo(f"Error: {printable(str(pixels))}", err=True)
                unreadable += 1
                continue
            verdict = detector.predict(pixels)
            if as_json:
                click.echo(json.dumps({"path": str(file), **verdict.as_json()}))
            else:
                answer = "UNKNOWN" if verdict.is_ood else f"familiar: {verdict.label}"
                figures = f"score {verdict.score:.3f}, p {verdict.p_value:.3f}"
                click.echo(printable(f"{file}  {answer} ({figures})"))
    if unreadable:
        raise click.exceptions.Exit(1)


def _read(file: Path) -> Pixels | HodError:
    if is_video_file(file):
        return HodError(f"{file} is a video. Judge its frames with `hod-edge watch`.")
    try:
        return as_pixels(file)
    except HodError as error:
        return error
