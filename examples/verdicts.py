"""Print the demo detector's verdicts on pictures that it has never seen."""

import numpy as np

import hod_edge
from hod_edge import sample

detector = hod_edge.Detector()
for title, path in (("Kinds it was fitted on", sample.TEST), ("Other kinds", sample.UNKNOWN)):
    with np.load(path) as file:
        images, names = file["images"], file["classes"][file["labels"]]
    print(f"\n{title}:")
    for image, name in zip(images[:6], names[:6], strict=True):
        verdict = detector.predict(image)
        print(f"  {name:<11} -> {verdict.label:<8} score {verdict.score:.2f}")
    print(f"  flagged {np.mean(detector.score(images) > detector.threshold):.0%} of {len(images)}")
