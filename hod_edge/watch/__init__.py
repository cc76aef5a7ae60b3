"""A detector on a video stream: alarms, events and recording."""
