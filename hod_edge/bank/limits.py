"""Bounding how much a model can grow."""

import numpy as np

from hod_edge.errors import HodError
from hod_edge.scoring.novelty import FITTED
from hod_edge.scoring.scorer import Scorer
from hod_edge.search.index import rows_within
from hod_edge.search.selection import select_rows

MOST_ADDED_BYTES = 600_000  # of the clusters added since the fit; every frame reads them all


def within_limits(scorer: Scorer, bank_size: int) -> Scorer:
    """Drop corrections, then thin the bank. Additions may claim half of it from the fit's rows.

    The oldest go first, and single images before Gaussians if it is rows that are lacking. A class
    never loses its first addition.
    """
    bank, limit = scorer.bank, rows_within(bank_size, scorer.bank.tangents.shape[1])
    fitted = bank.additions == FITTED
    room = max(limit - int(fitted.sum()), limit // 2)
    clusters = scorer.novelty.clusters if scorer.novelty else ()
    sizes = dict.fromkeys(np.unique(bank.additions[~fitted]).tolist(), 0)
    sizes |= {c.addition: c.mean.nbytes + c.axes.nbytes for c in clusters if c.addition != FITTED}
    firsts = {int(bank.additions[bank.labels == label].min()) for label in np.unique(bank.labels)}
    while (too_large := sum(sizes.values()) > MOST_ADDED_BYTES) or len(sizes) * scorer.k > room:
        if not (corrections := sizes.keys() - firsts):
            raise HodError(
                "The model has no room for another class. Remove one, or fit a new model on all "
                "the images, if need be with a larger bank size."
            )
        del sizes[min(corrections) if too_large else min((sizes[n], n) for n in corrections)[1]]

    added = np.flatnonzero(np.isin(bank.additions, list(sizes)))
    added = added[select_rows(bank.additions[added], bank.hashes[added], room)]
    old = np.flatnonzero(fitted)
    old = old[select_rows(bank.labels[old], bank.hashes[old], limit - len(added))]
    return scorer.keeping(np.r_[old, added])
