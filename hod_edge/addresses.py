"""Naming what a user gave without its secrets: cameras take passwords anywhere in an address."""

import os
import re

_HOST = r"(?:[a-z0-9.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?"
_ADDRESS = re.compile(rf"(?:[^/?#]*@)?({_HOST})([/?#][^@]*)?", re.IGNORECASE)
_SCHEME = re.compile(r"([a-z][a-z0-9+]*):/+", re.IGNORECASE)  # Path turns "//" into "/"
_PIPELINE = re.compile(r"\s*(\w+)\s.*[!=].*", re.DOTALL)
_UNLIKE_A_PATH = re.compile(r"[@=?]|:/|^(?:[^/.][^/]*(?:\.[^/]+|:[0-9]+)|localhost)/")


def redacted(given: str | os.PathLike[str]) -> str:
    """A path as it is, an address as its scheme, host and port, a pipeline as its first element."""
    text = os.fspath(given)
    top_folder = re.sub(r"(?<=[^/])/.*", "", text)
    if not _UNLIKE_A_PATH.search(text) or os.path.lexists(text if ":/" in text else top_folder):
        return text
    if scheme := _SCHEME.match(text):
        start, text = f"{scheme[1]}://", text[scheme.end() :]
    elif pipeline := _PIPELINE.fullmatch(text):
        return f"{pipeline[1]} ***"
    else:
        start = ""
    # An "@" after a "/" may end a password or lie inside a token, so no part is surely the host.
    address = _ADDRESS.fullmatch(text)
    return start + (address[1] + ("/***" if address[2] else "") if address else "***")
