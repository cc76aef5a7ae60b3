"""Everything that one `serve` runs, but for HTTP: models, cameras, the alarm log and MQTT."""

from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hod_edge.detector.detector import Detector
from hod_edge.errors import HodError
from hod_edge.serve.alarms import AlarmLog, Record
from hod_edge.serve.camera import Camera, Rules
from hod_edge.serve.lessons import Teacher
from hod_edge.serve.mqtt import Broker, Publisher
from hod_edge.serve.names import check_name
from hod_edge.serve.outbox import Outbox
from hod_edge.watch.moment import Event
from hod_edge.watch.watch import SAVE_LIMIT_MB

_TO_STOP = 20.0  # seconds for a camera's thread


class Plant:
    """Runs while entered. `sources` and `models` are by camera; the others use `model`.

    Alarms and unsent events are kept in `folder`, the former up to `save_limit` megabytes.
    """

    def __init__(
        self,
        model: Path,
        sources: Mapping[str, str],
        folder: Path,
        *,
        models: Mapping[str, Path] | None = None,
        rules: Rules | None = None,
        broker: Broker | None = None,
        save_limit: float = SAVE_LIMIT_MB,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        models = models or {}
        for name in (*sources, *models):
            check_name(name)
            if name not in sources:
                raise HodError(f"There is a model for {name!r}, but no camera of that name.")
        if not save_limit > 0:
            raise HodError("The limit on saved alarms must be above 0.")
        threads = threads or (1 if len(sources) > 1 else None)  # cameras already fill the cores
        self._recent: deque[Event] = deque(maxlen=1000)
        with ExitStack() as stack:
            files = {path.resolve(): path for path in (model, *models.values())}
            detectors = {
                file: stack.enter_context(Detector(path, device=device, threads=threads))
                for file, path in files.items()
            }
            try:
                folder.mkdir(0o700, parents=True, exist_ok=True)  # it will hold pictures
                stack.enter_context(FileLock(folder / ".lock", timeout=0, thread_local=False))
                self.log = AlarmLog(folder / "alarms", save_limit * 1e6)
                self._outbox = Outbox(folder / "outbox") if broker else None
            except OSError as error:
                why = "another server uses it" if isinstance(error, Timeout) else error.strerror
                raise HodError(
                    f"Cannot keep alarms in {folder}: {why}. Name another folder with --save."
                ) from error
            self.detector = detectors[model.resolve()]
            self._teachers = {d: Teacher(d, self.log, device) for d in detectors.values()}
            self.cameras: dict[str, Camera] = {}
            for name, source in sources.items():
                own = detectors[models.get(name, model).resolve()]
                camera = Camera(name, source, own, rules or Rules(), self.log, self._tell)
                self.cameras[name] = camera
            self._publisher = None
            if broker and self._outbox is not None:
                cameras = list(self.cameras.values())
                self._publisher = Publisher(broker, self._outbox, cameras, self._recent.append)
            self._stack = stack.pop_all()

    def __enter__(self) -> "Plant":
        for teacher in self._teachers.values():
            self._stack.enter_context(teacher.reloader)
        if self._publisher:
            self._stack.enter_context(self._publisher)
        for camera in self.cameras.values():
            camera.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            for camera in self.cameras.values():
                camera.stop()
            for camera in self.cameras.values():
                camera.thread.join(_TO_STOP)

    def news(self) -> list[Event]:
        """The events since the last call. Cameras do not wait for whoever prints them."""
        for teacher in self._teachers.values():
            teacher.reloader.warn_of_failures()
        return [self._recent.popleft() for _ in range(len(self._recent))]

    def status(self) -> dict[str, Any]:
        cameras = [camera.status() for camera in self.cameras.values()]
        return {
            "healthy": not any(camera["problem"] for camera in cameras),
            "cameras": cameras,
            "mqtt": self._publisher and self._publisher.status(),
            "storage": {"alarms": len(self.log), "problem": self.log.problem},
        }

    def alarms(self, count: int) -> list[Record]:
        """The newest, each with its lesson if the model still has that."""
        return [self._shown(record) for record in self.log.newest(count)]

    def teach(self, key: str, best: int | None = None) -> Record:
        camera = self._camera_of(key)
        self._teachers[camera.detector].teach(key, best)
        camera.dismiss(key)  # whatever is still unfamiliar gets an alarm and a picture of its own
        return self._shown(self.log.record(key))

    def undo(self, key: str) -> Record:
        self._teachers[self._camera_of(key).detector].undo(key)
        return self._shown(self.log.record(key))

    def _camera_of(self, key: str) -> Camera:
        if not (camera := self.cameras.get(self.log.record(key)["camera"])):
            raise HodError("This alarm's camera is no longer served, so its model is not known.")
        return camera

    def _shown(self, record: Record) -> Record:
        camera, lesson = self.cameras.get(record["camera"]), None
        if camera and self._teachers[camera.detector].in_force(record):
            lesson = {k: v for k, v in record["lesson"].items() if k not in ("hashes", "file")}
        shown = {key: value for key, value in record.items() if key != "view"}
        teachable = bool(camera) and self.log.has_frames(record["id"])
        return shown | {"lesson": lesson, "teachable": teachable}

    def _tell(self, event: Event) -> None:
        if self._outbox is not None:
            self._outbox.put(event)
        self._recent.append(event)
