"""Against a real Mosquitto, and the command itself."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import jinja2
import pytest
from click.testing import CliRunner

from hod_edge import HodWarning
from hod_edge.cli.main import main
from hod_edge.serve import mqtt, outbox
from hod_edge.serve.alarms import new_id
from hod_edge.serve.mqtt import Broker
from hod_edge.serve.names import slug

ODD = "a/b #+ {{ 7 * 7 }} 門"
COMMAND = [sys.executable, "-c", "from hod_edge.cli.main import main; main()", "serve"]


def payloads(messages, ending):
    return [message.payload.decode() for message in messages if message.topic.endswith(ending)]


def alarm_events(messages):
    """Each once: MQTT may deliver one again."""
    events = {event["id"]: event for event in map(json.loads, payloads(messages, "/events"))}
    return [(e["event"], e["alarm"]) for e in events.values() if "alarm" in e]


def test_no_alarm_is_lost_while_the_broker_is_down(mosquitto, serve, stream, tiny, views, until):
    mosquitto.start()
    messages, broker, gate = mosquitto.subscribe(), Broker.at(mosquitto.address), stream()
    served = serve(tiny, {"gate": gate}, broker=broker)
    alarms = [served.alarm("gate", views.strange)]
    until(lambda: len(alarm_events(messages)) == 2)
    mosquitto.stop()
    alarms += [served.alarm("gate", views.strange)]
    assert served.ask("/health").json["mqtt"]["waiting"] >= 2
    mosquitto.start()
    until(lambda: len(alarm_events(messages)) == 4)
    mosquitto.stop()
    alarms += [served.alarm("gate", views.strange)]
    served.close()  # and the server restarts too
    mosquitto.start()
    served = serve(tiny, {"gate": gate}, broker=broker)
    expected = [(kind, alarm["id"]) for alarm in alarms for kind in ("alarm_start", "alarm_end")]
    until(lambda: alarm_events(messages) == expected)
    until(lambda: served.ask("/health").json["mqtt"]["waiting"] == 0)
    served.close()
    until(lambda: payloads(messages, "/status")[-1] == "offline")


def test_home_assistant_can_follow_a_camera(
    mosquitto, serve, stream, tiny, views, until, monkeypatch
):
    monkeypatch.setattr(mqtt, "HEARTBEAT", 0.2)
    mosquitto.start()
    camera = stream()
    serve(tiny, {ODD: camera}, broker=Broker.at(mosquitto.address, "plant/one"))
    early = mosquitto.subscribe()
    until(lambda: len(payloads(early, "plant/one/heartbeat")) >= 2)
    messages = mosquitto.subscribe()  # one that comes late finds all that it needs retained
    until(lambda: len(payloads(messages, "/config")) == 4 and payloads(messages, "/state"))
    entities = {}
    for message in messages:
        if found := re.fullmatch(r"homeassistant/\w+/([a-zA-Z0-9_-]+)/config", message.topic):
            entity = json.loads(message.payload)
            assert entity["unique_id"] == found[1] and entity["device"]["name"] == ODD
            entities[entity["name"]] = entity

    def value(topic, template="{{ value }}"):
        text = payloads(messages, topic)[-1]
        parsed = json.loads(text) if "value_json" in template else None
        return jinja2.Template(template).render(value=text, value_json=parsed)

    def reads(name):
        entity = entities[name]
        if any(value(*own.values()) != "online" for own in entity["availability"]):
            return "unavailable"
        return value(entity["state_topic"], entity["value_template"])

    assert entities["Alarm"]["state_topic"] == f"plant/one/camera/{slug(ODD)}/state"
    until(lambda: (reads("Alarm"), reads("Blind")) == ("OFF", "OFF"))
    camera.images = views.strange
    until(lambda: reads("Alarm") == "ON" and alarm_events(messages))
    event = json.loads(reads("Event"))
    assert event["event_type"] in entities["Event"]["event_types"] and event["camera"] == ODD
    assert float(reads("Score")) > event["threshold"]
    camera.flowing.clear()
    until(lambda: (reads("Alarm"), reads("Blind")) == ("unavailable", "ON"))
    until(lambda: json.loads(payloads(messages, "/heartbeat")[-1])["blind"] == [ODD])


def test_the_command_hides_passwords_and_leaves_a_will(mosquitto, stream, tiny, views, until):
    passwords, login = tiny.with_name("passwords"), ("me", "s3cret")
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, *login], check=True)
    mosquitto.start(f"password_file {passwords}")
    messages, dead = mosquitto.subscribe(login), stream()
    dead.on = False
    secret = {"HOD_EDGE_MQTT_USERNAME": login[0], "HOD_EDGE_MQTT_PASSWORD": login[1]}
    for name, own in (("GATE", stream(views.strange)), ("YARD", dead)):
        secret[name] = own.address.replace("//", "//me:s3cret@")
    options = f"--camera gate=env:GATE --camera yard=env:YARD --port 0 --mqtt {mosquitto.address}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    for ending, more in ((signal.SIGKILL, []), (signal.SIGTERM, ["--json"])):
        messages.clear()
        command = [*COMMAND, tiny, *options.split(), *more]
        with subprocess.Popen(command, env=os.environ | secret, **pipes) as process:
            try:
                output = next(line for line in process.stdout if "Serving" in line)
                page = HTTPConnection(output.strip().rpartition("/")[2])
                page.request("POST", "/predict", b"words")
                assert page.getresponse().status == 400
                while not (re.search("ALARM|alarm_start", output) and "Cannot open" in output):
                    output += next(process.stdout)
                until(lambda: alarm_events(messages) and "online" in payloads(messages, "/status"))
            finally:
                process.send_signal(ending)
            output += process.stdout.read()
        until(lambda: payloads(messages, "/status")[-1] == "offline")
        assert output.startswith("Serving at http://127.0.0.1:")
        assert "s3cret" not in output + "".join(payloads(messages, ""))
    assert all(json.loads(line)["event"] for line in output.splitlines()[1:])
    assert process.returncode == 0 and alarm_events(messages)[-1][0] == "alarm_end"
    assert len(list(Path(f"{tiny}.serve/alarms").glob("*.json"))) >= 1


def test_a_refused_login_is_told(mosquitto, serve, tiny, until):
    mosquitto.start("allow_anonymous false")
    served = serve(tiny, {}, broker=Broker.at(mosquitto.address))
    assert "Not authorized" in until(lambda: served.events("broker_down"))[0]["reason"]
    assert b"hod_edge_mqtt_up 0" in served.ask("/metrics").body


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_checks_the_brokers_certificate(mosquitto, serve, tiny, tmp_path, until, monkeypatch):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key "
    make += "-out cert -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    mosquitto.start("allow_anonymous true", f"certfile {tmp_path}/cert", f"keyfile {tmp_path}/key")
    for trusted in (False, True):
        served = serve(tiny, {}, broker=Broker.at(f"mqtts://{mosquitto.address}"))
        assert until(served.plant.news)[0]["active"] != trusted
        served.close()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))


def test_the_outbox_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_WAITING", 3)
    waiting = outbox.Outbox(tmp_path)
    for number in range(6):
        waiting.put({"id": new_id(), "number": number})
    with pytest.warns(HodWarning, match="dropped"):
        waiting.trim()
    again = outbox.Outbox(tmp_path)
    assert [(again.oldest()["number"], again.sent())[0] for _ in range(3)] == [0, 4, 5]
    assert waiting.dropped == 3 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options, message",
    [
        ("--camera rtsp://me:s3cret@127.0.0.1/a", "name first"),
        ("--camera rtsp://me:s3cret@127.0.0.1/a?b=c", "not an address"),
        ("--camera a=one.avi --camera a=two.avi", "twice"),
        ("--camera a=gone.avi", "not a video"),
        ("--camera a=env:NOT_SET", "no NOT_SET"),
        ("--camera a=gone.avi --patience soon", "as in 2s"),
        ("--model a=other.hod", "no camera of that name"),
        ("--mqtt me:s3cret@127.0.0.1:1", "HOD_EDGE_MQTT_PASSWORD"),
        ("--mqtt 127.0.0.1:1 --mqtt-topic a/#", "without + or #"),
        ("--host 0.0.0.0", "needs a token"),
        ("--max-fps 0.1", "--frozen-after"),
    ],
)
def test_bad_options(tiny, options, message):
    result = CliRunner().invoke(main, ["serve", str(tiny), "--port", "0", *options.split()])
    assert result.exit_code == 1 and message in result.output and "s3cret" not in result.output
