"""From a model's file to a checked ONNX file."""

import warnings
from pathlib import Path
from typing import NamedTuple

from hod_edge.atomic import replacing
from hod_edge.deploy.export.check import check_export
from hod_edge.deploy.export.graph import detector_graph
from hod_edge.deploy.export.preprocessing import MAX_FRAME_SIDE
from hod_edge.errors import HodError, HodWarning
from hod_edge.frames.decode import check_size
from hod_edge.frames.levels import is_narrow
from hod_edge.frames.pixels import WHOLE_FRAME
from hod_edge.frames.preprocessing import ASPECT_TOLERANCE, Preprocessing
from hod_edge.frames.resize import Shape
from hod_edge.model.file import check_output, load_model
from hod_edge.model.model import Model


class Exported(NamedTuple):
    model: Model
    nbytes: int
    error: float  # the largest that the check found, as a share of the threshold


def export_model(path: Path, output: Path, frame: Shape | None = None) -> Exported:
    """With the shape of a `frame`, the graph takes whole frames and crops and resizes them."""
    if frame:
        _check_frame(*frame)
    model = load_model(path)
    if output.exists() and output.samefile(path):
        raise HodError(f"{output} is the model itself. Choose another output.")
    check_output(output, ".onnx")
    _warn_about_input(model.preprocessing, frame)
    graph = detector_graph(model, frame)
    error = check_export(graph, model, frame)
    with replacing(output) as file:
        file.write(graph)
    return Exported(model, len(graph), error)


def _check_frame(height: int, width: int) -> None:
    if not 1 <= min(height, width) <= max(height, width) <= MAX_FRAME_SIDE:
        raise HodError(f"The frame is {width} x {height}. Give sides from 1 to {MAX_FRAME_SIDE}.")
    check_size(width, height)


def _warn_about_input(preprocessing: Preprocessing, frame: Shape | None) -> None:
    """The graph cannot warn about its frames as a detector does."""

    def warn(message: str) -> None:
        warnings.warn(message, HodWarning, stacklevel=4)

    aspect = preprocessing.aspect
    if frame and aspect and abs(frame[1] / frame[0] / aspect - 1) > ASPECT_TOLERANCE:
        warn(
            f"The frame is {frame[1]} wide and {frame[0]} high, and the model was fitted on an "
            f"aspect ratio of {aspect:.2f}. That distorts the picture and raises false alarms."
        )
    if not frame and preprocessing.region != WHOLE_FRAME:
        warn(
            f"The model looks only at the region {preprocessing.region}. Crop each frame to it "
            "before resizing, or pass --frame to have the graph do both."
        )
    if is_narrow(preprocessing.levels):
        black, white = preprocessing.levels
        warn(
            f"The model was fitted on 16-bit values from {black} to {white}, and the graph takes "
            f"bytes. Give it round(255 * (value - {black}) / {white - black}), clamped to "
            "0 to 255, and not the picture that the camera makes for display."
        )
