"""hod-edge serve"""

import json
import os
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from hod_edge.cli import watch
from hod_edge.cli.output import device_option, json_option, printable
from hod_edge.errors import HodError
from hod_edge.watch.moment import Event

_SENTENCES = watch.SENTENCES | {
    "offline": "OFFLINE: {reason}",
    "offline_over": "Frames are coming",
    "broker_down": "Events are waiting for the broker. {reason}",
    "broker_down_over": "Connected",
}


@click.command()
@click.argument("model", type=Path)
@click.option(
    "--camera",
    "cameras",
    multiple=True,
    metavar="NAME=SOURCE",
    help="SOURCE is as for watch, or env:VARIABLE to keep a password out of the command.",
)
@click.option("--model", "models", multiple=True, metavar="NAME=FILE", help="For one camera.")
@click.option("--host", default="127.0.0.1", help="Any other than loopback needs $HOD_EDGE_TOKEN.")
@click.option("--port", type=click.IntRange(0, 65535), default=8080)
@click.option("--mqtt", metavar="HOST:PORT", help="A broker, or mqtts://HOST:PORT for TLS.")
@click.option("--mqtt-topic", metavar="ROOT", help="[default: hod-edge/HOSTNAME]")
@watch.patience_option
@watch.drift_option
@watch.frozen_option
@click.option("--max-fps", type=float, help="The most frames a second to judge of a live camera.")
@click.option("--save", type=Path, metavar="FOLDER", help="For alarms.  [default: MODEL.serve]")
@watch.save_limit_option
@click.option("--threads", type=click.IntRange(1), help="The most CPU cores for one frame.")
@device_option
@json_option
def serve(
    model: Path,
    cameras: tuple[str, ...],
    models: tuple[str, ...],
    host: str,
    port: int,
    mqtt: str | None,
    mqtt_topic: str | None,
    save: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Watch several cameras, with a page to look at, MQTT, metrics and POST /predict.

    The broker's login is read from $HOD_EDGE_MQTT_USERNAME and $HOD_EDGE_MQTT_PASSWORD.
    """
    if not all(map(find_spec, ("aiohttp", "paho", "prometheus_client"))):
        raise HodError('Serving needs its extra: pip install -e ".[serve]"')
    from hod_edge.serve.access import listen
    from hod_edge.serve.camera import Rules
    from hod_edge.serve.mqtt import Broker
    from hod_edge.serve.plant import Plant
    from hod_edge.serve.server import serving

    token, *login = (
        os.environ.get(f"HOD_EDGE_{name}") or None
        for name in ("TOKEN", "MQTT_USERNAME", "MQTT_PASSWORD")
    )
    sources = {name: _source(text) for name, text in _named(cameras, "--camera").items()}
    options |= {
        "models": {name: Path(file) for name, file in _named(models, "--model").items()},
        "rules": Rules(**{name: options.pop(name) for name in Rules.__annotations__}),
        "broker": None if mqtt is None else Broker.at(mqtt, mqtt_topic, *login),
    }
    signals: list[None] = []
    with listen(host, port, token) as listener, watch.on_signal(lambda: signals.append(None)):
        plant = Plant(model, sources, save or Path(f"{model}.serve"), **options)
        with plant, serving(plant, listener, token) as address:
            click.echo(f"Serving at {address}", err=True)
            while not signals:
                _print(plant.news(), as_json)
                time.sleep(0.1)
    _print(plant.news(), as_json)


def _named(values: tuple[str, ...], option: str) -> dict[str, str]:
    """No message quotes a value, which may hold a password."""
    pairs = {name: rest for name, _, rest in (value.partition("=") for value in values)}
    if not all(pairs.values()):
        raise HodError(f"{option} takes a camera's name first, as in {option} gate=...")
    if len(pairs) < len(values):
        raise HodError(f"{option} is given twice for the same name.")
    return pairs


def _source(text: str) -> str:
    if not text.startswith("env:"):
        return text
    if not (source := os.environ.get(variable := text.removeprefix("env:"))):
        raise HodError(f"The environment has no {variable}.")
    return source


def _print(events: list[Event], as_json: bool) -> None:
    for event in events:
        words = f"{event.get('camera', 'MQTT')}: {watch.sentence(event, _SENTENCES)}"
        click.echo(json.dumps(event) if as_json else f"{event['time']}  {printable(words)}")
