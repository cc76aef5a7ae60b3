"""hod-edge predict"""

import json
import os
from pathlib import Path

import click

from hod_edge.atomic import replacing
from hod_edge.cli.output import device_option, json_option, printable
from hod_edge.data.folders import is_video_file, media_files
from hod_edge.data.stack import map_ahead
from hod_edge.detector.detector import Detector
from hod_edge.detector.drawing import draw
from hod_edge.detector.verdict import Verdict
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels, as_pixels

_DRAWN = ".heat.png"  # follows the whole name, since a.jpg and a.png are two pictures


@click.command()
@click.argument("model", type=Path)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=Path)
@click.option(
    "--draw",
    "folder",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"Save each image there with its heat map and boxes, as NAME{_DRAWN}.",
)
@device_option
@json_option
def predict(
    model: Path, paths: tuple[Path, ...], folder: Path | None, device: str, as_json: bool
) -> None:
    """Give a verdict on each image, or on every image under each folder."""
    files = [file for path in paths for file in _files(path, folder)]
    drawings = _drawings(files, folder) if folder else {}
    unreadable = 0
    with Detector(model, device=device) as detector:
        for file, pixels in zip(files, map_ahead(_read, files), strict=True):
            if isinstance(pixels, HodError):
                click.echo(f"Error: {printable(str(pixels))}", err=True)
                unreadable += 1
                continue
            verdict = detector.predict(pixels)
            record = {"path": str(file), **verdict.as_json()}
            if drawing := drawings.get(file):
                with replacing(drawing) as output:
                    draw(pixels, verdict, detector.model.preprocessing).save(output, "PNG")
                record["drawing"] = str(drawing)
            click.echo(json.dumps(record) if as_json else printable(f"{file}  {_text(verdict)}"))
    if unreadable:
        raise click.exceptions.Exit(1)


def _text(verdict: Verdict) -> str:
    answer = "UNKNOWN" if verdict.is_ood else f"familiar: {verdict.label}"
    text = f"{answer} (score {verdict.score:.3f}, p {verdict.p_value:.3f})"
    boxes = " ".join(",".join(map(str, box[:4])) for box in verdict.boxes)
    return f"{text}  {verdict.reason} at {boxes}" if boxes else text


def _files(path: Path, drawn: Path | None) -> list[Path]:
    """Those under a folder, without an earlier run's drawings, or else `path` itself."""
    is_folder = os.path.isdir  # Path's raises on a long address, and quotes it
    if not is_folder(path):
        return [path]
    return [
        file
        for file in media_files(path)
        if not (drawn and file.name.endswith(_DRAWN) and drawn.resolve() in file.resolve().parents)
    ]


def _drawings(files: list[Path], folder: Path) -> dict[Path, Path]:
    """Where each file is drawn. Their folders are kept, from the deepest that holds them all."""
    if not (whole := {file: Path(os.path.realpath(file.parent), file.name) for file in files}):
        raise HodError(f"There are no images but the drawings in {folder}.")
    root = os.path.commonpath([path.parent for path in whole.values()])
    drawings = {file: folder / f"{path.relative_to(root)}{_DRAWN}" for file, path in whole.items()}
    inputs = set(map(os.path.realpath, files))
    for drawing in drawings.values():
        if os.path.realpath(drawing) in inputs:
            raise HodError(f"{drawing} is one of the images to judge. Draw into another folder.")
    return drawings


def _read(file: Path) -> Pixels | HodError:
    if is_video_file(file):
        return HodError(f"{file} is a video. Judge its frames with `hod-edge watch`.")
    try:
        return as_pixels(file)
    except HodError as error:
        return error
