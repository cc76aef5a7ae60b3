"""The HTTP server, in a thread of its own."""

import asyncio
import logging
import socket
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from hod_edge.serve.plant import Plant
from hod_edge.serve.routes import application

_LOG = logging.getLogger(__name__)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A malformed request has had its 400. Its traceback would quote it, token and all."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


_LOG.addFilter(_is_our_fault)


@contextmanager
def serving(plant: Plant, listener: socket.socket, token: str | None) -> Iterator[str]:
    """Answers on `listener` during the block, and gives the page's address."""
    # Weakly, or aiohttp's cache of handlers would keep the detectors from ever being freed.
    app, stopping = application(weakref.proxy(plant), token), threading.Event()

    async def run() -> None:
        runner = web.AppRunner(app, logger=_LOG, access_log=None, shutdown_timeout=2)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await asyncio.to_thread(stopping.wait)
        await runner.cleanup()

    host, port = listener.getsockname()[:2]
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(asyncio.run, run())
        try:
            yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        finally:
            stopping.set()
            running.result()
