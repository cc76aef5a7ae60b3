"""A camera's name is any text. Topics, addresses and Home Assistant take only a few characters."""

import hashlib
import re

from hod_edge.errors import HodError

_LONGEST = 100


def check_name(name: str) -> None:
    # Without a name, the text before an "=" is the start of an address and may hold a password.
    if not name.strip() or len(name) > _LONGEST or re.search("://|[\ud800-\udfff]", name):
        raise HodError(
            f"A camera needs a name of 1 to {_LONGEST} characters that is not an address, "
            "as in --camera gate=rtsp://camera/stream."
        )


def slug(name: str) -> str:
    """`name` if it has only a-z, A-Z, 0-9, _ and -. Otherwise those, made unique by a hash."""
    if (plain := "-".join(re.findall(r"[a-zA-Z0-9_-]+", name))) == name:
        return name
    return f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip("-")
