"""Draw the README's picture: the demo detector's scores, with images from along the axis."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.offsetbox import AnnotationBbox, OffsetImage

import hod_edge
from hod_edge import sample

detector = hod_edge.Detector()
figure, axes = plt.subplots(figsize=(9, 2.6), layout="constrained")
for title, path, colour, side in (
    ("kinds it was fitted on", sample.TEST, "tab:blue", 1),
    ("kinds it has never seen", sample.UNKNOWN, "tab:orange", -1),
):
    with np.load(path) as file:
        images = file["images"]
    scores = detector.score(images)
    axes.hist(scores, 40, weights=np.full(len(scores), side), color=colour, label=title)
    for spot in np.linspace(*np.quantile(scores, [0.02, 0.98]), 7):
        row = np.abs(scores - spot).argmin()
        picture = OffsetImage(images[row], cmap="gray_r", zoom=0.9)
        axes.add_artist(AnnotationBbox(picture, (scores[row], 74 * side), frameon=False))
axes.axvline(detector.threshold, color="black", linestyle="--", label="threshold")
axes.set(xlabel="score", ylim=(-92, 92), yticks=[])
axes.spines[["left", "right", "top"]].set_visible(False)
axes.legend(loc="upper right", frameon=False)
figure.savefig("demo.png", dpi=110)
