"""Let a classifier of handwritten digits say "unknown". Needs scikit-learn, and no torch."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import hod_edge

images, digits = load_digits(return_X_y=True)
known = digits < 6
train, test, labels, _ = train_test_split(images[known] / 16, digits[known], random_state=0)
network = MLPClassifier([128], max_iter=500, random_state=0).fit(train, labels)


def embed(batch: np.ndarray) -> np.ndarray:
    """The last hidden layer. With timm: model.forward_head(features, pre_logits=True)."""
    return np.maximum(batch @ network.coefs_[0] + network.intercepts_[0], 0)


hod_edge.Guard.fit(embed(train), labels).save("digits.guard")

guard = hod_edge.Guard("digits.guard")  # on the device
for title, batch in (("Digits 0 to 5", test), ("Digits 6 to 9", images[~known] / 16)):
    answers = np.where(guard.is_ood(embed(batch)), "unknown", network.predict(batch).astype(str))
    print(f"{title}: {np.mean(answers == 'unknown'):.0%} unknown, first {', '.join(answers[:5])}")
