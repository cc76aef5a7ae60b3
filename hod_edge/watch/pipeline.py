"""Making a GStreamer pipeline end in a known format, since OpenCV does not say which it got."""

import re
from typing import NamedTuple

_YUV = "NV12", "I420", "YUY2"
# By name, and as GStreamer's range:matrix:transfer:primaries begins: matrix and full range.
_COLORIMETRIES = {name: (name, False) for name in ("bt601", "bt709", "bt2020")} | {
    f"{1 if full else 2}:{number}": (name, full)
    for number, name in ((3, "bt709"), (4, "bt601"), (6, "bt2020"))
    for full in (False, True)
}


class Yuv(NamedTuple):
    layout: str
    matrix: str
    full_range: bool


def known_ending(pipeline: str) -> tuple[str, Yuv | None]:
    """With a videoconvert before the appsink, and what its frames are unless they are BGR or grey.

    YUV passes through only if its colorimetry is named. To ask for one would not do, as
    videoconvert may change the label of a range and leave the samples alone.
    """
    pipeline = re.sub(r'(!\s*appsink\b[^!]*?)\bcaps=(?:"([^"]*)"|(\S+))', r"! \2\3 \1", pipeline)
    last_caps = ["", *(part for part in pipeline.split("!") if _field("format", part))][-1]
    layout, colorimetry = _field("format", last_caps), _field("colorimetry", last_caps)
    colours = _COLORIMETRIES.get(":".join(colorimetry.split(":")[:2]))
    if yuv := Yuv(layout, *colours) if layout in _YUV and colours else None:
        # OpenCV's array of YUV cannot hold odd sizes. Offered BGR, it would always take that.
        even = "width=[2,32768,2],height=[2,32768,2]"
        formats = f"{layout},colorimetry=(string){colorimetry},{even};video/x-raw,format=BGRx"
    else:  # given a choice, OpenCV takes BGR or GRAY8, at the cost of depth or of a conversion
        kept = {"GRAY16_LE": layout, "GRAY16_BE": "GRAY16_LE", "BGRx": layout}
        formats = kept.get(layout, "{BGR,GRAY8}")
    ending = f" ! videoconvert ! video/x-raw,format={formats} "
    return re.sub(r"(?=!\s*appsink\b)", ending, pipeline), yuv


def _field(name: str, caps: str) -> str:
    return ["", *re.findall(rf"\b{name}=(?:\(string\))?([\w:]+)", caps)][-1]
