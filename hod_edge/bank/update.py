"""What every change to a stored model shares. No graph changes, so no engine is rebuilt."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from hod_edge.backends.backend import open_encoders
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.bank.challenges import blind_spots, lost_catch, make_challenges
from hod_edge.bank.encoding import encode_images
from hod_edge.data.stack import ImageStack
from hod_edge.errors import HodError
from hod_edge.model.file import ModelPath
from hod_edge.model.model import Encoded, Model
from hod_edge.model.store import Editor, editing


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
        # Asking for fewer false alarms is asking to catch less, though not to go blind.
        asked = changed.settings.false_alarm_rate < self.model.settings.false_alarm_rate
        for name, after in changed.variants.items():
            lost = lost_catch(self.model.variants[name], after)
            if lost and not self._force and (not asked or blind_spots(after)):
                raise HodError(
                    f"After this change the model would catch only {lost}, so it is as it was. "
                    f"{advice} To make the change all the same, add --force."
                )
        changed = replace(changed, last_change=self._command, strays=tuple(strays))
        self._editor.save(changed)
        return changed


@contextmanager
def updating(path: ModelPath, command: str, force: bool) -> Iterator[Updater]:
    with editing(path) as editor:
        yield Updater(editor, command, force)


def nearest_labels(model: Model, images: Encoded) -> np.ndarray:
    scorer = model.fp32.scorer
    return scorer.bank.labels[scorer.search(images.outputs).rows[:, 0]]
