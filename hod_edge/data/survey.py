"""Measuring, on the training images, how their camera's frames are to be preprocessed."""

from hod_edge.data.sources import Source
from hod_edge.frames.pixels import Region
from hod_edge.frames.preprocessing import Preprocessing


def survey(source: Source, size: int, region: Region) -> Preprocessing:
    return Preprocessing(size, region)
