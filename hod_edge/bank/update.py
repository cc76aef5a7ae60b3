"""What every change to a stored model shares. No graph changes, so no engine is rebuilt."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from hod_edge.backends.backend import open_encoders
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.bank.challenges import blind_spots, lost_catch, make_challenges
from hod_edge.bank.encoding import encode_images
from hod_edge.bank.held_out import with_held_out
from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError
from hod_edge.model.file import ModelPath
from hod_edge.model.model import Encoded, Model
from hod_edge.model.store import Editor, editing

BY_HAND, IGNORE = "threshold", "ignore"  # commands


@dataclass(frozen=True)
class Update:
    """A model before and after a change, how many images met which fate, and the strays' names."""

    before: Model
    after: Model
    images: dict[str, int] = field(default_factory=dict)
    strays: tuple[str, ...] = ()


class Updater:
    """One change to `model`, which is written only if it keeps the model's catch, or by `force`."""

    def __init__(self, editor: Editor, command: str, force: bool) -> None:
        self._editor, self._command, self._force = editor, command, force
        model = editor.load()
        variants = dict(model.variants)
        for name, variant in variants.items():
            if not len(variant.challenges):  # format 1 has none
                challenges = make_challenges(CpuEncoder(variant.graph), model.preprocessing)
                variants[name] = replace(variant, challenges=challenges)
        self.model = replace(model, variants=variants)

    def encode(
        self, stack: ImageStack, rows: np.ndarray, device: str, progress: str | None
    ) -> dict[str, Encoded]:
        """Through each variant."""
        with open_encoders(self.model, device) as encoders:
            return {
                name: encode_images(encoders[name], stack, rows, progress, variant.scorer)
                for name, variant in self.model.variants.items()
            }

    def save(self, changed: Model, advice: str, strays: Sequence[str] = ()) -> Model:
        old, command = self.model, self._command
        if old.threshold_by_hand and command in ("calibrate", IGNORE):
            # What a threshold set by hand caught is no standard for one that is calibrated.
            old, changed = _calibrated(old), _calibrated(changed)
        # These ask to catch less, though not to go blind.
        asked = changed.settings.false_alarm_rate < old.settings.false_alarm_rate
        asked |= command in (BY_HAND, IGNORE)
        for name, after in changed.variants.items():
            lost = lost_catch(old.variants[name], after)
            if lost and not self._force and (not asked or blind_spots(after)):
                raise HodError(
                    f"After this change the model would catch only {lost}, so it is as it was. "
                    f"{advice} To make the change all the same, add --force."
                )
        kept = old.threshold_by_hand and changed.fp32.threshold == old.fp32.threshold
        changed = replace(changed, last_change=command, strays=tuple(strays))
        changed = replace(changed, threshold_by_hand=kept or command == BY_HAND)
        self._editor.save(changed)
        return changed


def _calibrated(model: Model) -> Model:
    rate = model.settings.false_alarm_rate
    variants = {name: with_held_out(v, v.held_out, rate) for name, v in model.variants.items()}
    return replace(model, variants=variants, threshold_by_hand=False)


@contextmanager
def updating(path: ModelPath, command: str, force: bool) -> Iterator[Updater]:
    with editing(path) as editor:
        yield Updater(editor, command, force)


def nearest_labels(model: Model, images: Encoded) -> np.ndarray:
    scorer = model.fp32.scorer
    return scorer.bank.labels[scorer.search(images.outputs).rows[:, 0]]
