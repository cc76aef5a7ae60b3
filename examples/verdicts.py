"""Print the demo detector's verdicts on pictures that it has never seen."""

import numpy as np

import hod_edge
from hod_edge import sample

detector = hod_edge.Detector()
for title, path in (("Kinds it was fitted on", sample.TEST), ("Other kinds", sample.UNKNOWN)):
    with np.load(path) as file:
        images, kinds = file["images"], file["classes"][file["labels"]]
    verdicts = np.array([detector.predict(image).label for image in images])
    print(f"\n{title}: flagged {np.mean(verdicts == 'unknown'):.0%} of {len(images)}")
    for kind in np.unique(kinds):
        answers = verdicts[kinds == kind]
        share = np.mean(answers == "unknown")
        print(f"  {kind:<11}{share:>5.0%} unknown   first four: {', '.join(answers[:4])}")
