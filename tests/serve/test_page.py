"""The page in a real browser, and another site's page beside it."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from hod_edge.serve.camera import Rules

ODD = '<img src=x onerror="document.title=1"> & ' + "w" * 50
TOKEN = "0123456789abcdef"
# Two names for loopback, and no others. Unlike to localhost, no Sec-Fetch-* headers go to them.
RESOLVER = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

expect.set_options(timeout=25_000)


@pytest.fixture(scope="module")
def browser():
    names = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[RESOLVER, "--no-proxy-server", "--disable-gpu"]
        )


def test_from_an_alarm_to_a_lesson_and_back(browser, serve, stream, scene, scene_path, tmp_path):
    model, frames = shutil.copy(scene_path, tmp_path / "scene.hod"), scene.frames(12)
    camera, original = stream(frames), model.read_bytes()
    served = serve(model, {ODD: camera}, Rules(patience=3, frozen_after=30, max_fps=8))
    page, asked, errors = browser.new_page(viewport={"width": 360, "height": 740}), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(served.address)
    live, alarms = page.locator(".camera"), page.locator(".alarm")
    expect(live.locator(".state")).to_have_text("Watching")
    expect(live.locator(".name")).to_have_text(ODD)
    expect(live.locator("img")).to_have_js_property("naturalWidth", 256)

    camera.images = [scene.with_object(frame) for frame in frames]
    expect(live.locator(".state")).to_have_text("Alarm")
    camera.images = frames
    expect(alarms.locator(".when")).to_contain_text(", for ")
    expect(alarms.locator(".reason")).to_have_text("Something in view")
    expect(alarms.locator("img")).to_have_js_property("naturalWidth", 256)
    box = served.plant.alarms(1)[0]["boxes"][0]
    assert box["left"] < 166 < box["right"] and box["top"] < 136 < box["bottom"]

    page.get_by_role("button", name="This is normal").click()
    expect(alarms.locator("table")).to_contain_text("Foreign scenes caught100%100%")
    expect(alarms.locator("table")).to_contain_text("false alarms")
    detector = served.plant.detector
    assert not detector.is_ood(scene.with_object(frames[0]))
    assert detector.is_ood(np.vstack([255 - frames[0][:96], frames[0][96:]]))
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="Undo").click()
    expect(alarms.locator("table")).to_be_hidden()
    assert model.read_bytes() == original

    served.alarm(ODD, np.random.default_rng(0).integers(3, size=(4, 192, 256, 3), dtype=np.uint8))
    expect(alarms.first.locator(".reason")).to_have_text("Camera covered")
    page.once("dialog", lambda dialog: dialog.accept())
    alarms.first.get_by_role("button").click()
    expect(alarms.first.locator(".refusal")).to_contain_text("blank")
    assert model.read_bytes() == original

    served.close()
    expect(live.locator(".state")).to_have_text("Unknown")
    assert not errors and all(url.startswith(served.address) for url in asked)
    assert not [url for url in asked if url.endswith("/x")]
    page.close()


TRIALS = """async ([server, lesson]) => {
    const picture = Object.assign(new Image(), {src: `${server}/cameras/gate.jpg`});
    const frame = Object.assign(document.createElement("iframe"), {src: server});
    await new Promise((done) => { frame.onload = done; document.body.append(frame); });
    const credentials = "include";
    const outcomes = await Promise.allSettled([
        picture.decode(),
        fetch(`${server}/alarms`, {credentials}),
        fetch(server + lesson, {method: "PUT", credentials}),
        fetch(server + lesson, {method: "POST", mode: "no-cors", credentials}),
    ]);
    return outcomes.map((outcome) => outcome.status);
}"""


@pytest.mark.parametrize("host, token", [("127.0.0.1", None), ("plant.test", TOKEN)])
def test_another_site_gets_nothing(browser, serve, stream, tiny, views, tmp_path, host, token):
    served, original = serve(tiny, {"gate": stream()}, token=token), tiny.read_bytes()
    lesson = f"/alarms/{served.alarm('gate', views.strange)['id']}/lesson"
    page, server = browser.new_page(), f"http://{host}:{served.port}"
    page.goto(server.replace("//", f"//me:{token}@") if token else server)
    expect(page.locator(".camera img")).to_have_js_property("naturalWidth", 28)
    (folder := tmp_path / "site").mkdir()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as site:
        threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
        for name in ("other.test", host):  # another port is another site too
            page.goto(f"http://{name}:{site.server_port}")
            assert page.evaluate(TRIALS, [server, lesson]) == ["rejected"] * 4
            assert page.frames[1].locator("#cameras").count() == 0
        site.shutdown()
    # Rebinding: the other site's own name leads here.
    answer = page.goto(f"http://other.test:{served.port}/alarms") if not token else None
    assert token or answer.status == 403
    assert tiny.read_bytes() == original
    page.close()
