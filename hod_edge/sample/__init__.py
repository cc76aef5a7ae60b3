"""A small sample of Fashion-MNIST (Zalando SE, MIT licence), for the demo and the tests.

Each file holds the first images of its classes, 28 x 28 grey: TRAIN from the training split, and
TEST and UNKNOWN from the test split.
"""

from pathlib import Path

FOLDER = Path(__file__).resolve().parent
TRAIN = FOLDER / "train.npz"  # 300 each of t-shirt, trouser, dress, coat and sneaker
TEST = FOLDER / "test.npz"  # 80 more of each
UNKNOWN = FOLDER / "unknown.npz"  # 130 each of sandal, bag and ankle boot
