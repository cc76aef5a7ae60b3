"""Health, metrics, /predict, and who may ask."""

import base64
import gzip
import io
import re
import socket
import threading

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from hod_edge import Detector, HodError
from hod_edge.serve import routes
from hod_edge.serve.access import listen
from hod_edge.serve.camera import Rules
from hod_edge.serve.names import slug

ODD = 'a/b #+ "<i>\\{{ 7 }}\n門'
TOKEN = "0123456789abcdef"


def samples(served, name):
    families = text_string_to_metric_families(served.ask("/metrics").body.decode())
    return {s.labels["camera"]: s.value for f in families for s in f.samples if s.name == name}


def test_each_camera_has_its_own_alarms_and_name(serve, stream, tiny, views, until):
    served = serve(tiny, {"gate": stream(), ODD: stream()})
    until(lambda: served.ask("/health").status == 200)
    alarm = served.alarm(ODD, views.strange)
    (start,), (end,) = served.events("alarm_start"), served.events("alarm_end")
    assert start["camera"] == end["camera"] == alarm["camera"] == ODD
    assert start["alarm"] == end["alarm"] == alarm["id"] and alarm["score"] == end["peak"]
    assert samples(served, "hod_edge_alarms_total") == {"gate": 0, ODD: 1}
    assert Image.open(io.BytesIO(served.ask(f"/cameras/{slug(ODD)}.jpg").body)).size == (28, 28)


@given(st.text(min_size=1), st.text(min_size=1))
def test_slugs_are_plain_and_distinct(one, other):
    assert re.fullmatch(r"[a-zA-Z0-9_-]+", slug(one))
    assert (slug(one) == slug(other)) == (one == other)


def test_a_blind_camera_says_so_and_holds_up_no_other(serve, stream, tiny, views, until):
    gate, yard = stream(), stream()
    yard.on = False
    served = serve(tiny, {"gate": gate, "yard": yard}, Rules(frozen_after=1))

    def blind(state):
        until(lambda: served.state("yard") == state)
        assert served.ask("/health").status == 503
        assert samples(served, "hod_edge_camera_up")["yard"] == 0

    blind("offline")
    yard.on = True
    until(lambda: served.ask("/health").status == 200)
    assert [event["active"] for event in served.events("offline")] == [True, False]
    yard.flowing.clear()
    blind("stalled")
    assert served.alarm("gate", views.strange)["camera"] == "gate"
    yard.flowing.set()
    until(lambda: served.state("yard") == "ok")
    yard.images = views.familiar[:1]
    blind("frozen")


def test_a_camera_whose_thread_hangs_or_fails_says_so(serve, stream, tiny, views, until):
    served = serve(tiny, {"gate": stream(views.strange)}, Rules(frozen_after=1))
    until(lambda: served.state("gate") == "alarm")
    detector, released = served.plant.detector, threading.Event()
    detector.predict = lambda _: released.wait(60) / 0
    until(lambda: served.state("gate") == "stalled")
    released.set()
    until(lambda: served.state("gate") == "offline")
    assert "ZeroDivisionError" in served.ask("/health").json["cameras"][0]["problem"]
    assert not served.events("alarm_end")[0]["cleared"] and served.plant.alarms(1)[0]["ended"]
    del detector.predict
    until(lambda: len(served.events("alarm_start")) == 2)


def test_a_file_plays_once_and_then_the_camera_is_offline(serve, tiny, views, tmp_path, until):
    path = str(tmp_path / "film.avi")
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"HFYU"), 100, (28, 28))
    for image in [*views.familiar[:10], *views.strange[:10], *views.familiar[10:30]]:
        writer.write(np.dstack([image] * 3))
    writer.release()
    served = serve(tiny, {"film": path})
    until(lambda: served.state("film") == "offline")
    (camera,), (alarm,) = served.ask("/health").json["cameras"], served.ask("/alarms").json
    assert (camera["frames"], alarm["flagged"]) == (40, 10) and "ended" in camera["problem"]


def test_predict_uses_the_cameras_model(serve, stream, tiny, fitted_path, detector, views, encode):
    served = serve(tiny, {"own": stream(), "shared": stream()}, models={"own": fitted_path})
    for query, judge in (
        ("", Detector(tiny)),
        ("?camera=shared", Detector(tiny)),
        ("?camera=own", detector),
    ):
        for image, is_ood in ((views.familiar[0], False), (views.strange[0], True)):
            verdict = served.ask(f"/predict{query}", "POST", encode(image)).json
            assert verdict["score"] == pytest.approx(judge.predict(image).score, rel=1e-3)
            assert verdict["is_ood"] == is_ood
    assert served.ask("/predict?camera=none", "POST", encode(image)).status == 404


def raw(served, head, body=b""):
    """The status of the answer to a request whose sender then waits."""
    with socket.create_connection(("127.0.0.1", served.port), timeout=30) as connection:
        connection.sendall(f"POST /predict HTTP/1.1\r\nHost: localhost\r\n{head}\r\n\r\n".encode())
        connection.sendall(body)
        return int(connection.recv(4096).split()[1])


def test_bad_uploads_are_refused(serve, tiny, views, encode, monkeypatch, caplog):
    monkeypatch.setattr(routes, "_SILENCE", 0.3)
    monkeypatch.setattr(routes, "MOST_UPLOAD", 100_000)
    served, image = serve(tiny, {}), encode(views.familiar[0])
    Image.new("1", (10_000, 8_500)).save(huge := io.BytesIO(), "PNG")
    for body in (b"", b"words", str(tiny).encode(), image[:200], huge.getvalue()):
        answer = served.ask("/predict", "POST", body)
        assert answer.status == 400 and answer.json["error"]
    assert "megapixels" in answer.json["error"]
    packed = gzip.compress(bytes(10**6))
    assert raw(served, "Content-Length: 99999999999") == 413
    assert raw(served, "Transfer-Encoding: chunked", b"20000\r\n" + bytes(0x20000)) == 413
    assert raw(served, f"Content-Encoding: gzip\r\nContent-Length: {len(packed)}", packed) == 413
    assert raw(served, "Content-Encoding: gzip\r\nContent-Length: 5", b"words") == 400
    assert raw(served, "Content-Length: 5000", image[:200]) == 408
    assert raw(served, "Content-Type: multipart/form-data; boundary=a\r\nContent-Length: 0") == 415
    assert raw(served, f"Authorization: Bearer {TOKEN}\r") == 400
    assert served.ask("/predict", "POST", image).status == 200 and not caplog.text


def test_other_sites_are_refused(serve, stream, tiny, until):
    served = serve(tiny, {"gate": stream()})
    until(lambda: served.ask("/cameras/gate.jpg").status == 200)
    rebound = f"other.test:{served.port}"
    for headers in (
        {"Host": rebound, "Origin": f"http://{rebound}"},
        {"Host": "localhost.other.test"},
        {"Host": "127.0.0.1.other.test"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"},
    ):
        for method, path in (
            ("GET", "/"),
            ("GET", "/cameras/gate.jpg"),
            ("PUT", "/alarms/a/lesson"),
        ):
            assert served.ask(path, method, headers=headers).status == 403
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert served.ask("/", headers=link).status == 200
    assert served.ask("/alarms/a/lesson", "POST").status == 405
    assert served.ask("/alarms/..%2F..%2Fa.jpg").status == 404


def test_a_token_guards_every_path(serve, tiny):
    served = serve(tiny, {}, token=TOKEN)
    basic = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
    for path in ("/", "/health", "/metrics", "/alarms"):
        for offer in ("", "Bearer", f"Bearer {TOKEN}0", "Bearer é", "Basic é", TOKEN):
            assert served.ask(path, headers={"Authorization": offer}).status == 401
        for offer in (f"Bearer {TOKEN}", basic):
            assert served.ask(path, headers={"Authorization": offer, "Host": "pi"}).status == 200
    foreign = {"Authorization": basic, "Origin": "http://other.test"}
    assert served.ask("/alarms/a/lesson", "PUT", headers=foreign).status == 403


@pytest.mark.parametrize(
    "host, token, message",
    [("0.0.0.0", None, "needs a token"), ("0", None, "needs a token"), ("::1", "short", "16")],
)
def test_only_loopback_is_open_without_a_token(host, token, message):
    with pytest.raises(HodError, match=message):
        listen(host, 0, token)
