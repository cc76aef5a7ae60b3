"""`bank remove`: forgetting a class."""

from dataclasses import replace

from hod_edge.bank.held_out import with_held_out, with_scorer
from hod_edge.bank.update import Update, updating
from hod_edge.data.labels import normalised
from hod_edge.errors import HodError
from hod_edge.model.file import ModelPath
from hod_edge.model.model import Variant
from hod_edge.scoring.novelty import FITTED
from hod_edge.statistics.conformal import images_needed


def bank_remove(model: ModelPath, label: str, *, force: bool = False) -> Update:
    """Make the class `label` unfamiliar. With `force`, even if the model then catches less."""
    with updating(model, "bank remove", force) as updater:
        old = updater.model
        stored = {normalised(own): own for own in old.classes}.get(normalised(label))
        if stored is None:
            raise HodError(f"The model has no class {label!r}. It has: {', '.join(old.classes)}.")
        bank = old.fp32.scorer.bank
        if old.settings.focus == "patches" and FITTED in bank.additions[bank.labels == stored]:
            raise HodError(
                f"This model judges by patches, and those of {label!r} are mixed with the rest of "
                "the fit's. Fit a new model without this class."
            )
        rate = old.settings.false_alarm_rate
        variants = {name: _without(variant, stored, rate) for name, variant in old.variants.items()}
        advice = "Fit a new model without this class."
        return Update(old, updater.save(replace(old, variants=variants), advice))


def _without(variant: Variant, label: str, rate: float) -> Variant:
    scorer, own = variant.scorer, variant.scorer.bank.labels == label
    held_out = variant.held_out[variant.held_out.images.labels != label]
    if (rows := int((~own).sum())) < scorer.k:
        raise HodError(
            f"Without {label!r} the bank would have {rows} rows, and it needs {scorer.k}. "
            "Add another class first, or fit a new model."
        )
    if len(held_out) < (needed := images_needed(rate)):
        raise HodError(
            f"Without {label!r} only {len(held_out)} held-out images would be left, and the "
            f"threshold needs {needed}. First run `hod-edge calibrate` on the other classes."
        )
    patches = scorer.patches and scorer.patches.keeping(scorer.patches.labels != label)
    left = replace(scorer.keeping(~own), patches=patches)
    new = with_scorer(replace(variant, held_out=held_out), left)
    # Adding a class did not move the threshold, so neither does removing it again.
    was_fitted = FITTED in scorer.bank.additions[own]
    return with_held_out(new, new.held_out, rate) if was_fitted else new
