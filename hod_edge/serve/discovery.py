"""Home Assistant's MQTT discovery: each camera becomes a device with four entities."""

from importlib.metadata import version
from typing import Any

from hod_edge.serve.camera import EVENTS
from hod_edge.serve.names import slug

PREFIX = "homeassistant"


def camera_topic(root: str, name: str) -> str:
    return f"{root}/camera/{slug(name)}"


def discovery(root: str, name: str) -> dict[str, dict[str, Any]]:
    """The configurations by topic. No template holds a name, so none can run one as code."""
    topic, device = camera_topic(root, name), f"{slug(root)}_{slug(name)}"
    online = {"topic": f"{root}/status"}
    # A camera that is blind must read "unavailable", and never "OK".
    seeing = {
        "topic": f"{topic}/state",
        "value_template": "{{ 'offline' if value_json.problem else 'online' }}",
    }
    entities: dict[tuple[str, str], dict[str, Any]] = {
        ("binary_sensor", "alarm"): {
            "device_class": "problem",
            "value_template": "{{ 'ON' if value_json.alarm else 'OFF' }}",
            "json_attributes_topic": f"{topic}/state",
            "json_attributes_template": "{{ {'reason': value_json.reason} | tojson }}",
            "availability": [online, seeing],
        },
        ("binary_sensor", "blind"): {
            "device_class": "problem",
            "value_template": "{{ 'ON' if value_json.problem else 'OFF' }}",
        },
        ("sensor", "score"): {
            "state_class": "measurement",
            "value_template": "{{ value_json.score }}",
            "availability": [online, seeing],
        },
        ("event", "event"): {
            "state_topic": f"{topic}/events",
            "qos": 1,
            "event_types": list(EVENTS),
            "value_template": "{{ dict(value_json, event_type=value_json.event) | tojson }}",
        },
    }
    common = {
        "state_topic": f"{topic}/state",
        "availability": [online],
        "availability_mode": "all",
        "device": {"identifiers": [device], "name": name, "model": "hod-edge camera"},
        "origin": {"name": "hod-edge", "sw_version": version("hod-edge")},
    }
    return {
        f"{PREFIX}/{kind}/{device}_{entity}/config": common
        | {"name": entity.capitalize(), "unique_id": f"{device}_{entity}"}
        | own
        for (kind, entity), own in entities.items()
    }
