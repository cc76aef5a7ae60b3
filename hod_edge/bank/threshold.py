"""`threshold`: setting it by hand."""

import math
from dataclasses import replace
from numbers import Real

from hod_edge.bank.challenges import blind_spots
from hod_edge.bank.update import BY_HAND, Update, updating
from hod_edge.errors import HodError
from hod_edge.model.file import ModelPath


def set_threshold(model: ModelPath, value: float, *, force: bool = False) -> Update:
    """Flag what scores above `value`. It stays through `bank_add`, and `calibrate` replaces it.

    With `force`, even if blank frames or foreign scenes then pass.
    """
    if not (isinstance(value, Real) and 0 < value < math.inf):
        raise HodError(f"A threshold is a finite number above 0, not {value!r}.")
    with updating(model, BY_HAND, force) as updater:
        old = updater.model
        variants = {name: replace(v, threshold=float(value)) for name, v in old.variants.items()}
        advice = f"Choose a value nearer to the present {old.fp32.threshold:.4g}."
        # Many small steps could each lose little, so what counts is where they end.
        passing = blind_spots(variants["fp32"])
        if passing and value > old.fp32.threshold and not force:
            raise HodError(
                f"At {value:g} the model would accept {passing}, so it is as it was. {advice} "
                "To make the change all the same, add --force."
            )
        return Update(old, updater.save(replace(old, variants=variants), advice))
