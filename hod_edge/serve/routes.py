"""What the server answers. Anything slow runs in a thread, so /health never waits behind it."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.resources import files
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from hod_edge.errors import HodError
from hod_edge.serve import access
from hod_edge.serve.metrics import CONTENT_TYPE, metrics
from hod_edge.serve.plant import Plant

MOST_UPLOAD = 32_000_000  # bytes
_MOST_UPLOADS = 16  # at once
_SILENCE, _UPLOAD_TIME = 3.0, 60.0  # seconds
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def application(plant: Plant, token: str | None) -> web.Application:
    @web.middleware
    async def guarded(request: web.Request, handler: _Handler) -> web.StreamResponse:
        try:
            access.check(request, token)
            response = await handler(request)
        except web.HTTPError as error:
            kept = {k: v for k, v in error.headers.items() if k in ("Allow", "WWW-Authenticate")}
            response = web.json_response({"error": error.text}, status=error.status, headers=kept)
        response.headers.update(access.HEADERS)
        return response

    routes, app = _Routes(plant), web.Application(middlewares=[guarded])
    app.add_routes(web.get(path, routes.page) for path in _PAGE)
    app.add_routes(
        [
            web.get("/health", routes.health),
            web.get("/status", routes.status),
            web.get("/metrics", routes.metrics),
            web.post("/predict", routes.predict),
            web.get("/cameras/{slug}.jpg", routes.live_picture),
            web.get("/alarms", routes.alarms),
            web.get("/alarms/{id}.jpg", routes.alarm_picture),
            # No form can send these methods, and a script from elsewhere must ask first.
            web.put("/alarms/{id}/lesson", routes.teach),
            web.delete("/alarms/{id}/lesson", routes.undo),
        ]
    )
    return app


class _Routes:
    def __init__(self, plant: Plant) -> None:
        self._plant, self._uploads = plant, 0
        # Few of each, to bound the memory of decoded images and leave the cameras their cores.
        self._judging, self._drawing, self._teaching = map(ThreadPoolExecutor, (2, 2, 1))

    async def page(self, request: web.Request) -> web.Response:
        name, kind = _PAGE[request.path]
        content = (files("hod_edge.serve") / "page" / name).read_bytes()
        return web.Response(body=content, content_type=kind, charset="utf-8")

    async def status(self, _: web.Request) -> web.Response:
        return web.json_response(self._plant.status())

    async def health(self, _: web.Request) -> web.Response:
        status = self._plant.status()
        return web.json_response(status, status=200 if status["healthy"] else 503)

    async def metrics(self, _: web.Request) -> web.Response:
        content = metrics(self._plant.status())
        return web.Response(body=content, headers={"Content-Type": CONTENT_TYPE})

    async def predict(self, request: web.Request) -> web.Response:
        detector = self._plant.detector
        if (name := request.query.get("camera")) is not None:
            if name not in self._plant.cameras:
                raise web.HTTPNotFound(text="There is no camera of that name.")
            detector = self._plant.cameras[name].detector
        if request.content_type.startswith("multipart/"):
            raise web.HTTPUnsupportedMediaType(text="Send the image as the body, not in a form.")
        if self._uploads >= _MOST_UPLOADS:
            raise web.HTTPTooManyRequests(text="Too many images are waiting. Send it again.")
        self._uploads += 1
        try:
            judge = partial(detector.predict, await _body(request))
            verdict = await _in(self._judging, judge, web.HTTPBadRequest)
        finally:
            self._uploads -= 1
        return web.json_response(verdict.as_json())

    async def live_picture(self, request: web.Request) -> web.Response:
        for camera in self._plant.cameras.values():
            if camera.slug == request.match_info["slug"]:
                return await self._picture(camera.picture)
        raise web.HTTPNotFound(text="There is no such camera.")

    async def alarm_picture(self, request: web.Request) -> web.Response:
        return await self._picture(partial(self._plant.log.picture, request.match_info["id"]))

    async def alarms(self, request: web.Request) -> web.Response:
        return web.json_response(self._plant.alarms(_number(request, "count") or 100))

    async def teach(self, request: web.Request) -> web.Response:
        teach = partial(self._plant.teach, request.match_info["id"], _number(request, "best"))
        return web.json_response(await _in(self._teaching, teach, web.HTTPConflict))

    async def undo(self, request: web.Request) -> web.Response:
        undo = partial(self._plant.undo, request.match_info["id"])
        return web.json_response(await _in(self._teaching, undo, web.HTTPConflict))

    async def _picture(self, make: Callable[[], bytes]) -> web.Response:
        content = await _in(self._drawing, make, web.HTTPNotFound)
        return web.Response(body=content, content_type="image/jpeg")


async def _in(pool: ThreadPoolExecutor, work: Callable[[], Any], refusal: Callable) -> Any:
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, work)
    except HodError as error:
        raise refusal(text=str(error)) from error


async def _body(request: web.Request) -> bytes:
    content, clock = bytearray(), asyncio.get_running_loop().time
    deadline = clock() + _UPLOAD_TIME
    while max(request.content_length or 0, len(content)) <= MOST_UPLOAD:
        try:
            wait = min(_SILENCE, deadline - clock())
            if not (chunk := await asyncio.wait_for(request.content.readany(), wait)):
                return bytes(content)
        except asyncio.TimeoutError:
            raise web.HTTPRequestTimeout(text="The upload stopped, or is too slow.") from None
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            raise web.HTTPBadRequest(text="The upload is broken.") from None
        content += chunk
    text = f"The image is over the limit of {MOST_UPLOAD // 10**6} MB."
    raise web.HTTPRequestEntityTooLarge(MOST_UPLOAD, len(content), text=text)


def _number(request: web.Request, name: str) -> int | None:
    text = request.query.get(name)
    if text is not None and not (text.isdecimal() and len(text) < 10):
        raise web.HTTPBadRequest(text=f"{name} is a whole number.")
    return None if text is None else int(text)
