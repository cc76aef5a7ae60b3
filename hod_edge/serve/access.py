"""Who may ask. The hard case is another site's page, open in a browser that can reach us.

Such a page can send requests here, embed an answer as an image or a frame, or point its own name
at this address (DNS rebinding) and so pass for our origin.
"""

import base64
import hmac
import re
import socket
from contextlib import suppress
from ipaddress import ip_address

from aiohttp import web

from hod_edge.errors import HodError

SHORTEST_TOKEN = 16
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

# No one else can own these names, so no one can rebind them.
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Refuses, before binding, an address that others can reach without a token."""
    if token is not None and len(token) < SHORTEST_TOKEN:
        raise HodError(f"HOD_EDGE_TOKEN needs at least {SHORTEST_TOKEN} characters.")
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4, given a choice
        if not (token or ip_address(address[0]).is_loopback):
            raise HodError(
                f"Others can reach {host}, so it needs a token. Set HOD_EDGE_TOKEN, for instance "
                "to the output of `openssl rand -hex 16`."
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise HodError(f"Cannot listen on {host} at port {port}: {error}.") from error


def check(request: web.Request, token: str | None) -> None:
    """Raises the answer to a request that is not to be served."""
    headers, host = request.headers, request.headers.get("Host", "")
    if not (token or _LOOPBACK_HOST.fullmatch(host)):
        raise web.HTTPForbidden(text="Without HOD_EDGE_TOKEN, only localhost is served.")
    # A link to the page is harmless. Browsers send Sec-Fetch-* only to loopback and HTTPS, and
    # elsewhere it falls to Origin and to `HEADERS`.
    is_link = request.path == "/" and headers.get("Sec-Fetch-Dest") == "document"
    foreign = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and not is_link
    if foreign or headers.get("Origin") not in (None, f"http://{host}", f"https://{host}"):
        raise web.HTTPForbidden(text="Another site's page may not use this server.")
    if token and not hmac.compare_digest(_offered(request), token.encode(errors="surrogateescape")):
        raise web.HTTPUnauthorized(
            text="Send the token as `Authorization: Bearer TOKEN`, or as the password of any user.",
            headers={"WWW-Authenticate": 'Basic realm="hod-edge", charset="UTF-8"'},
        )


def _offered(request: web.Request) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.encode(errors="surrogateescape") if scheme.lower() == "bearer" else b""
