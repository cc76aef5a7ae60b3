"""A video file: every frame that can be decoded, its time, and a count of the others."""

import errno
import math
import warnings
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain, count
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hod_edge.data.decoder import Decoder, open_container, pyav, read_packets
from hod_edge.errors import HodError, HodWarning
from hod_edge.frames.pixels import Pixels

if TYPE_CHECKING:
    from av import Packet, VideoFrame
    from av.container import InputContainer

VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v"}
    | {".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm"}
    | {".wmv", ".y4m"}
)
MOST_FRAMES = 1600  # that a recording gives as DATA
_CLIP, _STRIDE = 4, 8  # frames taken at each place of a long recording, and the step between them
_WORTH_SKIPPING = 16  # frames; a skip empties the decoder and starts it again at a key frame
_MP4, _AVI, _MATROSKA = "mov,mp4,m4a,3gp,3g2,mj2", "avi", "matroska,webm"  # FFmpeg's names
_POS = attrgetter("pos")


class TimedFrame(NamedTuple):
    number: int  # from 0, counting the frames that were skipped or could not be decoded
    seconds: float
    pixels: Pixels


class _Index(NamedTuple):
    length: int
    key_frames: list[int]
    seekable: bool  # by number, which only an MP4's own table of frames allows
    missing: int


class Recording:
    """`lost` counts the frames that the latest reading found damaged or missing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._damaged: set[int] = set()
        self._missing = 0
        with closing(self._decode(count(), skipping=False)) as frames:
            if next(frames, None) is None:
                raise HodError(f"{path} holds no frame that FFmpeg can decode.")

    @property
    def lost(self) -> int:
        return len(self._damaged) + self._missing

    @property
    def length(self) -> int:
        """The frames that are in the file, whatever its header claims."""
        return self._index.length

    def __iter__(self) -> Generator[TimedFrame, None, None]:
        return self._frames(None)

    def spread(self) -> Generator[TimedFrame, None, None]:
        """At most MOST_FRAMES frames from start to end, chosen to be quick to reach."""
        if self.length <= MOST_FRAMES:
            return self._frames(None)
        if self.length <= MOST_FRAMES * _STRIDE:
            return self._frames(np.linspace(0, self.length - 1, MOST_FRAMES, dtype=int).tolist())
        starts = np.linspace(0, self.length - _CLIP * _STRIDE, MOST_FRAMES // _CLIP, dtype=int)
        return self._frames((starts[:, None] + _STRIDE * np.arange(_CLIP)).ravel().tolist())

    def _frames(self, numbers: list[int] | None) -> Generator[TimedFrame, None, None]:
        self._damaged, self._missing = set(), self._index.missing if numbers else 0
        clock = _Clock()
        wanted = iter(numbers) if numbers else count()
        for number, frame, decoder in self._decode(wanted, skipping=bool(numbers)):
            yield TimedFrame(number, clock.seconds(number, frame, decoder), decoder.pixels(frame))
        if self.lost:
            warnings.warn(
                f"{self.path} is damaged or was cut off. Frames lost: about {self.lost}.",
                HodWarning,
                stacklevel=1,
            )

    def _decode(
        self, numbers: Iterator[int], skipping: bool
    ) -> Generator[tuple[int, "VideoFrame", Decoder], None, None]:
        """The frames of these ascending `numbers`, or the next after each that is damaged."""
        with self._open() as (container, decoder):
            packets = _Packets(container, decoder)
            wanted, number, interlaced = next(numbers), 0, False
            while True:
                key = self._key_frame(wanted) if skipping else 0
                if key > packets.number + _WORTH_SKIPPING:
                    decoder.reset()
                    packets.skip_to(key, self._index.seekable)
                    number = key
                packet = next(packets, None)
                frames = decoder.decode(packet)
                if not skipping:
                    self._missing = packets.missing
                if frames is None:
                    self._damaged.add(number)
                    number += 1
                for frame in frames or ():
                    interlaced |= frame.interlaced_frame
                    if number >= wanted:
                        yield number, frame, decoder
                        if (wanted := next((n for n in numbers if n > number), -1)) < 0:
                            return
                    number += 1
                if packet is None:
                    break
            # Decoders drop some frames without an error. Interlaced ones may take two packets.
            if not (skipping or interlaced):
                self._missing += max(packets.number - number, 0)

    def _key_frame(self, number: int) -> int:
        keys = self._index.key_frames
        return keys[bisect_right(keys, number) - 1]

    @cached_property
    def _index(self) -> _Index:
        with self._open() as (container, decoder):
            table = decoder.track.index_entries
            if (
                container.format.name == _MP4
                and 0 < len(table) == decoder.track.frames
                and table[-1].pos + table[-1].size <= self.path.stat().st_size
                and not any(entry.is_discard for entry in table)
            ):
                keys = [number for number, entry in enumerate(table) if entry.is_keyframe]
                return _Index(len(table), [0, *keys], True, 0)
            packets = _Packets(container, decoder)
            keys = [packets.number - 1 for p in packets if p.is_keyframe and not p.is_discard]
            return _Index(packets.number, [0, *keys], False, packets.missing)

    @contextmanager
    def _open(self) -> Iterator[tuple["InputContainer", Decoder]]:
        av = pyav()
        # FFmpeg may open nothing itself, so a playlist in disguise reaches no file or address.
        options = {"protocol_whitelist": "none"}
        try:
            with self.path.open("rb") as file, open_container(file, options) as container:
                yield container, Decoder(container, str(self.path))
        except (av.FFmpegError, OSError) as error:
            content = isinstance(error, av.FFmpegError) or error.errno == errno.EINVAL  # a seek
            reason = "it is damaged, or not a video" if content else error.strerror
            raise HodError(f"Cannot read {self.path}: {reason}.") from error


class _Packets:
    """Those of the decoder's track. `number` is the next one's.

    `missing` estimates the frames that are not in the file: those that would fill a gap in time
    beside damage, or the time up to the stated end. Other gaps are just an uneven frame rate.
    """

    def __init__(self, container: "InputContainer", decoder: Decoder) -> None:
        self.number = self.missing = 0
        self._container, self._track, self._fps = container, decoder.track, decoder.fps
        self._packets = self._read()

    def __iter__(self) -> "_Packets":
        return self

    def __next__(self) -> "Packet":
        packet = next(self._packets)
        self.number += not packet.is_discard  # decoded, but trimmed off by an edit list
        return packet

    def skip_to(self, number: int, seekable: bool) -> None:
        if seekable:  # lands on this key frame or an earlier one
            table = self._track.index_entries
            self._container.seek(table[number].timestamp, stream=self._track)
            self._packets = self._read()
            if first := next(self._packets, None):
                self.number = table.search_timestamp(first.dts or 0, any_frame=True)
                self._packets = chain([first], self._packets)
        while self.number < number and next(self, None):
            pass

    def _read(self) -> Iterator["Packet"]:
        kind, index = self._container.format.name, self._track.index
        position = previous = None
        since_damage, shift, end = 99, 0, 0.0
        for packet in read_packets(self._container):
            # These have no padding, so bytes that were passed over were damaged ones.
            if kind in (_AVI, _MATROSKA, "flv") and position and (packet.pos or 0) > position + 256:
                since_damage = 0
            since_damage *= not packet.is_corrupt
            position = packet.pos and packet.pos + packet.size
            ours, tick = packet.stream_index == index, float(packet.time_base)
            if ours and kind == _AVI and packet.dts is not None:
                # FFmpeg times an AVI by counting the frames read, so after damage ask the index.
                table = self._track.index_entries
                if since_damage == 0 and (place := bisect_right(table, packet.pos or 0, key=_POS)):
                    shift = table[place - 1].timestamp - packet.dts
                packet.dts = packet.pts = packet.dts + shift
            if ours or kind == _MATROSKA:  # which states only the length of its longest track
                end = max(end, ((packet.pts or packet.dts or 0) + (packet.duration or 0)) * tick)
            if not ours:
                continue
            if previous is not None and packet.dts is not None:
                gap = round((packet.dts - previous) * tick * self._fps) - 1
                dropout = kind == "mpegts" and gap > max(self._fps, 10)  # it never pauses so long
                self.missing += max(gap, 0) if since_damage < 4 or dropout else 0
            previous, since_damage = packet.dts, since_damage + 1
            yield packet
        tick = float(self._track.time_base)
        stated_end = {
            _MP4: (self._track.duration or 0) * tick,
            _AVI: self._track.frames * tick,
            _MATROSKA: (self._container.duration or 0) / 1e6,
        }.get(kind, 0.0)
        if (cut_off := round((stated_end - end) * self._fps)) > max(2, self._fps / 10):
            self.missing += cut_off


class _Clock:
    """Seconds from the start of the file, never going back, even where its timestamps do."""

    def __init__(self) -> None:
        self._offset: float | None = None
        self._now, self._decoded_at, self._restarting = 0.0, -math.inf, False

    def seconds(self, number: int, frame: "VideoFrame", decoder: Decoder) -> float:
        track, tick = decoder.track, float(decoder.track.time_base)
        # AVI stores only the times of decoding.
        stamp = frame.dts if track.container.format.name == _AVI else frame.pts
        following = self._now + 1 / decoder.fps if number else 0.0
        if stamp is None:
            self._now = following
            return following
        if self._offset is None:
            self._offset = -tick * ((track.start_time or 0) if number else stamp)
        # A frame out of order goes back in its time of showing only. Joined files do so in both.
        if frame.dts is not None:
            self._restarting |= frame.dts < self._decoded_at
            self._decoded_at = frame.dts
        if self._restarting and stamp * tick + self._offset < self._now:
            self._offset, self._restarting = following - stamp * tick, False
        self._now = max(self._now, stamp * tick + self._offset)
        return self._now
