"""Several cameras in one process, behind HTTP and MQTT. See docs/serving.md."""
