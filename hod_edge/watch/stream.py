"""Frames from a network stream, through PyAV."""

from collections.abc import Generator
from itertools import chain

from hod_edge.addresses import redacted
from hod_edge.data.decoder import Decoder, open_container, pyav, read_packets
from hod_edge.frames.pixels import Pixels
from hod_edge.watch.live import LONGEST_SILENCE


class Stream:
    can_be_abandoned = True

    def __init__(self, address: str) -> None:
        self._av, self._address = pyav(), address
        self.lost = 0
        # FFmpeg's own time-outs: PyAV's call into Python, which is unsafe while Python exits.
        microseconds = str(int(1e6 * LONGEST_SILENCE))
        if address.startswith("rtsp"):
            self._options = {"timeout": microseconds, "rtsp_flags": "prefer_tcp"}
        else:
            key = "timeout" if address.startswith(("rtp", "udp")) else "rw_timeout"
            self._options = {key: microseconds}
        # Or opening would wait for dozens of frames, however slowly they come.
        self._options |= {"fpsprobesize": "0", "max_ts_probe": "0"}

    def connect(self) -> Generator[Pixels | None, None, None]:
        try:
            container = open_container(self._address, self._options)
        except self._av.FFmpegError as error:
            raise ConnectionError(error.strerror) from None  # its text has the whole address
        with container:
            decoder, begun = Decoder(container, redacted(self._address)), False
            for packet in chain(read_packets(container), [None]):
                yield None
                if packet is None or packet.stream_index == decoder.track.index:
                    frames = decoder.decode(packet)
                    begun |= bool(frames)  # before the first key frame, errors are no damage
                    self.lost += begun and frames is None
                    yield from map(decoder.pixels, frames or ())
