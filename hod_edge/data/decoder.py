"""The packets of a video file or a network stream as upright pixels, through PyAV."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from hod_edge.errors import HodError
from hod_edge.frames.decode import check_size
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.video_frame import converted, own_planes, upright

if TYPE_CHECKING:
    from av import Packet, VideoFrame
    from av.container import InputContainer

_ASSUMED_FPS = 25.0
# Pixels a second. Below it one core keeps up. Each further thread costs CPU and holds a frame back.
_WORTH_THREADS = 3e7
_MOST_READ_ERRORS = 1000  # in a row
_MOST_KEPT = 600  # packets
# Raw video, whose chroma FFmpeg interpolates. Stored models hold hashes of those pictures.
_LEFT_TO_FFMPEG = "nv12", "yuyv422"


def pyav() -> Any:
    try:
        import av
    except ImportError as error:
        raise HodError('Video needs PyAV: pip install -e ".[video]"') from error
    return av


def open_container(source: str | BinaryIO, options: dict[str, str]) -> "InputContainer":
    av = pyav()
    # Older versions refuse a file whose title is not UTF-8, unless told otherwise.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    return av.open(source, container_options=options, **lenient)


def read_packets(container: "InputContainer") -> Iterator["Packet"]:
    """The packets of every track, reading on past damage."""
    av, errors = pyav(), 0
    while errors < _MOST_READ_ERRORS:
        try:
            for packet in container.demux():
                if packet.size:  # a decoder takes an empty one for the end
                    errors = 0
                    yield packet
            return
        except av.InvalidDataError:
            errors += 1
        except (av.FFmpegError, IndexError):  # PyAV trips at the end over tracks that began late
            return


class Decoder:
    """Of the first video track in `container`. `name` is for errors."""

    def __init__(self, container: "InputContainer", name: str) -> None:
        av = self._av = pyav()
        cover = av.stream.Disposition.attached_pic
        tracks = [t for t in container.streams.video if not t.disposition & cover]
        if not tracks or tracks[0].codec_context is None:
            raise HodError(f"{name} holds no video that FFmpeg can decode.")
        self.track, self._codec = tracks[0], tracks[0].codec_context
        # Where frames come unevenly, FFmpeg gives the clock's rate for theirs.
        stated = self.track.guessed_rate, self.track.average_rate
        self.fps = next((float(fps) for fps in stated if fps and fps < 500), _ASSUMED_FPS)
        width, height = self._codec.width, self._codec.height
        check_size(width, height)
        self._threaded = width * height * self.fps > _WORTH_THREADS
        self._codec.thread_type = "AUTO" if self._threaded else "NONE"
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._display: tuple[int, ...] = ()
        self._kept: deque[Packet] = deque(maxlen=_MOST_KEPT)  # from the last key frame but one
        self._latest: int | None = None  # the timestamp of the last frame given
        self._owed = 0

    def decode(self, packet: "Packet | None") -> "list[VideoFrame] | None":
        """The frames that are ready, or None for a damaged one. Without a packet, all the rest."""
        try:
            frames = self._codec.decode(packet)
        except self._av.FFmpegError:
            frames = None
        if self._threaded:
            self._latest = frames[-1].pts if frames else self._latest
            self._owed += (packet is not None) - len(frames or ())
            if packet is not None:
                self._keep(packet)
            elif self._owed:
                frames = [*(frames or ()), *self._last_frames()]
        if frames and not self._display:
            self._display = _display_matrix(frames[0])
        return frames

    def reset(self) -> None:
        """Before going on from another key frame."""
        self._codec.flush_buffers()
        self._kept.clear()

    def _keep(self, packet: "Packet") -> None:
        if packet.is_keyframe:
            keys = [place for place, kept in enumerate(self._kept) if kept.is_keyframe]
            for _ in range(keys[-1] if keys else 0):
                self._kept.popleft()
        self._kept.append(packet)

    def _last_frames(self) -> Iterator["VideoFrame"]:
        """At the end, a damaged frame costs those that other threads held. Decode them again."""
        codec = self._av.CodecContext.create(self._codec.codec.name, "r")
        codec.extradata, codec.thread_type = self._codec.extradata, "NONE"
        past = self._latest is None and not self._display  # nothing was given yet
        for packet in [*self._kept, None]:
            with suppress(self._av.FFmpegError):
                for frame in codec.decode(packet):
                    if past:
                        yield frame
                    past |= frame.pts is not None and frame.pts == self._latest

    def pixels(self, frame: "VideoFrame") -> Pixels:
        planes = None if frame.format.name in _LEFT_TO_FFMPEG else own_planes(frame)
        return Pixels(upright(planes or converted(frame, self._reformatter), *self._display))


def _display_matrix(frame: "VideoFrame") -> tuple[int, ...]:
    """(a, b, c, d), by which the stored point (x, y) is shown at (ax + cy, bx + dy)."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    if stored is None:
        return 1, 0, 0, 1
    return tuple(np.frombuffer(bytes(stored), np.int32)[[0, 1, 3, 4]].tolist())
