import pytest

from hod_edge.data.sources import from_arrays


@pytest.fixture(scope="session")
def bags(unknown):
    return unknown[0][unknown[1] == "bag"]


@pytest.fixture(scope="session")
def caught(fitted_path, unknown, flagged):
    """The share of the unknown images that the fitted model flags before any change."""
    return flagged(fitted_path, unknown[0])


@pytest.fixture(scope="session")
def as_class():
    return lambda images, label="normal": from_arrays(images, [label] * len(images))
