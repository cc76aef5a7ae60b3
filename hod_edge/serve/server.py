"""The HTTP server, in a thread of its own."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from hod_edge.serve.plant import Plant
from hod_edge.serve.routes import application


@contextmanager
def serving(plant: Plant, listener: socket.socket, token: str | None) -> Iterator[str]:
    """Answers on `listener` during the block, and gives the page's address."""
    runner = web.AppRunner(
        application(plant, token), access_log=None, shutdown_timeout=2, keepalive_timeout=75
    )
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    host, port = listener.getsockname()[:2]
    try:
        asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
        asyncio.run_coroutine_threadsafe(web.SockSite(runner, listener).start(), loop).result()
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
