"""From a graph and familiar images to a variant: both banks, the threshold and the challenges."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hod_edge.bank.building import CROSS_VALIDATED, Builder, Evidence, Fold
from hod_edge.bank.challenges import ALTERED_SOURCES, make_challenges
from hod_edge.bank.encoding import encode_array
from hod_edge.bank.fusion import Copies, Fusion
from hod_edge.bank.held_out import tolerant_threshold
from hod_edge.bank.nuisance import with_nuisance
from hod_edge.bank.patches import ignored_cells
from hod_edge.data.stack import ImageStack
from hod_edge.frames.appearance import appearance_of
from hod_edge.model.model import HeldOut, Variant
from hod_edge.model.probes import probe_images
from hod_edge.scoring.outputs import Encode
from hod_edge.search.selection import spread
from hod_edge.statistics.dependence import evidence_weights

_COPIED = 120  # training images that get a copy under nuisance, and as many held-out ones


@dataclass(frozen=True)
class Measurement:
    graph: bytes
    encode: Encode  # through `graph`
    stack: ImageStack
    builder: Builder
    patch_rows: int  # these three are as in `Fusion`
    leading: str
    judges: bool
    fixed_light: bool
    seed: int

    def variant(
        self, fold: Fold, evidence: Evidence, folds: Sequence[np.ndarray]
    ) -> tuple[Variant, np.ndarray]:
        """With the stack's strays. If `fold` holds nothing out, `evidence` is of the `folds`."""
        stack, builder, images = self.stack, self.builder, fold.images
        training, patches = fold.training[~evidence.strays[fold.training]], images.outputs.patches
        familiar = stack[training[spread(len(training), ALTERED_SOURCES)]]
        appearance = appearance_of(familiar, stack.preprocessing.ignored)
        is_fixed_scene = appearance is not None and appearance.layout is not None
        fusion = Fusion(
            patches,
            self._copies(training, fold.held),
            ignored_cells(stack.preprocessing, (patches.shape[1], patches.shape[2])),
            self.patch_rows,
            self.leading,
            self.judges,
            # Other pictures vary in light as they are, and colour or grain may be what sets an
            # unknown class apart.
            tolerant=self.leading != "frame" or is_fixed_scene,
        )
        frame_scorer = builder.scorer(fold._replace(training=training), evidence.scale)
        scorer, rows, scores, strays = fusion.fused(frame_scorer, evidence, training, folds)

        weights = evidence_weights(scores.images, stack.thumbnails[rows], builder.groups[rows])
        weights *= 1 if len(fold.held) else CROSS_VALIDATED
        held_out = HeldOut(images[rows].condensed(scorer), scores.images, weights)
        variant = Variant(
            self.graph,
            scorer,
            tolerant_threshold(held_out, scores.copies, builder.rate),
            self.encode(probe_images(stack.shape)),
            held_out,
            make_challenges(self.encode, stack.preprocessing, familiar).condensed(scorer),
            float(strays.mean()),
            scores.copies,
            appearance,
        )
        return variant, strays

    def _copies(self, *parts: np.ndarray) -> Copies:
        sources = np.concatenate([rows[spread(len(rows), _COPIED)] for rows in parts])
        rng, light = np.random.default_rng(self.seed), not self.fixed_light
        copies = with_nuisance(self.stack[sources], rng, light=light, shake=True)
        return Copies(encode_array(self.encode, self.stack.preprocessing.paint(copies)), sources)
