"""Teaching a model that an alarm was normal, and taking that back."""

import hashlib
import io
import re
import threading
from pathlib import Path
from typing import Any

import numpy as np

from hod_edge.backends.cpu import CpuEncoder
from hod_edge.bank.add import bank_add
from hod_edge.bank.encoding import encode_array
from hod_edge.data.labels import ONE_CLASS
from hod_edge.data.sources import from_arrays
from hod_edge.data.stack import image_hash
from hod_edge.detector.detector import Detector
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels, Region
from hod_edge.model.file import load_model, write_model
from hod_edge.model.model import Model
from hod_edge.model.store import HISTORY_STEPS, editing, history, undo
from hod_edge.model.summary import both_sides
from hod_edge.serve.alarms import Alarm, AlarmLog, Record
from hod_edge.serve.episode import view_of
from hod_edge.watch.moment import new_event
from hod_edge.watch.reloader import Reloader


class EncoderInput(Pixels):
    """A frame that has been through the model's crop and resize, and must not be cropped again."""

    def cropped(self, region: Region) -> Pixels:
        return self


class Teacher:
    """Of one model. A lesson notes the file that it wrote, and so finds itself in the history."""

    def __init__(self, detector: Detector, log: AlarmLog, device: str) -> None:
        self.reloader = Reloader(detector)
        self._detector, self._log, self._device = detector, log, device
        self._path, self._turn = detector.path.resolve(), threading.Lock()

    def in_force(self, record: Record) -> bool:
        """Whether the model still has this alarm's lesson, whoever may have changed it since."""
        lesson, known = record.get("lesson"), self._detector.model.trained_on
        return bool(lesson and np.isin(np.array(lesson["hashes"], np.uint64), known).all())

    def teach(self, key: str, best: int | None = None) -> None:
        """`best` names the picture that the user judged. Raises if the model is left as it was."""
        with self._turn:
            self.reloader.reload()
            alarm = self._log.load(key)
            if self.in_force(alarm.record):
                return
            if best not in (None, alarm.record["best"]):
                raise HodError("This alarm has since seen something stranger. Look again.")
            self._teach(alarm)
            self.reloader.reload()

    def undo(self, key: str) -> None:
        """Go back to before this lesson, and give any later lessons again."""
        with self._turn:
            self.reloader.reload()
            if not self.in_force(self._log.record(key)):
                return
            steps = self._steps_back_through(key)
            later = [self._log.load(record["id"]) for record in steps[-2::-1]]
            try:
                for record in steps:
                    self._step_back(record["lesson"]["file"])
                    self._log.amend(record["id"], lesson=None)
                self._teach_again(later)
            finally:
                self.reloader.reload()

    def _teach(self, alarm: Alarm) -> None:
        preprocessing = self._detector.model.preprocessing
        if alarm.record["view"] != view_of(preprocessing):
            raise HodError("The model was fitted again since this alarm, with another input.")
        frames = [EncoderInput(frame, levels=preprocessing.levels) for frame in alarm.frames]
        source = from_arrays(frames, [ONE_CLASS] * len(frames))
        try:
            update = bank_add(self._path, source, device=self._device)
        except HodError as error:  # the page has no such option, on purpose
            raise HodError(re.sub(r" [^.]*--force\.", "", str(error))) from error
        if update.after is update.before:
            raise HodError(
                "Nothing was taught: these frames are unlike each other, or known already."
            )
        hashes = np.array([*map(image_hash, alarm.frames)], np.uint64)
        images = preprocessing.paint(alarm.frames.copy())
        outputs = encode_array(CpuEncoder(update.after.fp32.graph, threads=1), images)

        def effect(model: Model) -> dict[str, Any]:
            variant = model.fp32
            return both_sides(model) | {
                "flagged": int(variant.flags(outputs).sum()),
                "held_out_flagged": int((variant.held_out.scores > variant.threshold).sum()),
            }

        lesson = {
            "time": new_event("lesson")["time"],
            "frames": len(frames),
            "before": effect(update.before),
            "after": effect(update.after),
            "hashes": np.intersect1d(hashes, update.after.trained_on).tolist(),
            "file": _digest_when_written(update.after),
        }
        self._log.save(alarm._replace(record=alarm.record | {"lesson": lesson}))

    def _teach_again(self, alarms: list[Alarm]) -> None:
        refusals = []
        for alarm in alarms:
            try:
                self._teach(alarm)
            except HodError as error:
                refusals.append(f"the alarm of {alarm.record['started']}: {error}")
        if refusals:
            raise HodError(f"Undone, but so is the later lesson from {' And '.join(refusals)}")

    def _steps_back_through(self, key: str) -> list[Record]:
        """The lessons from the latest change to this one. Any other change among them refuses."""
        records = self._log.newest(len(self._log))
        by_file = {r["lesson"]["file"]: r for r in records if r.get("lesson")}
        with editing(self._path):  # waits for a change that is under way
            files = [self._path, *history(self._path)][:-1]
            digests = [*map(_digest, files)]
            if (own := self._log.record(key)["lesson"]["file"]) not in digests:
                raise HodError(
                    f"Not undone: the model keeps its last {HISTORY_STEPS} changes, and this one "
                    "is no longer among them."
                )
            digests = digests[: digests.index(own) + 1]
            for file, digest in zip(files, digests, strict=False):
                if digest not in by_file:
                    raise HodError(
                        f"Not undone: a later change ({load_model(file).last_change or 'fit'}) was "
                        "made outside this page, and would be lost. Take that back first, with "
                        "`hod-edge undo`."
                    )
        return [by_file[digest] for digest in digests]

    def _step_back(self, digest: str) -> None:
        undo(self._path)
        if _digest(undone := Path(f"{self._path}.undone")) != digest:
            with editing(self._path) as editor:
                editor.save(load_model(undone))
            raise HodError("Not undone: someone else changed the model at the same moment.")


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _digest_when_written(model: Model) -> str:
    """Not read from the file, which someone else may have replaced already."""
    write_model(model, content := io.BytesIO())
    return hashlib.sha256(content.getvalue()).hexdigest()
