import numpy as np
import pytest

from hod_edge import HodError
from hod_edge.data.sources import from_arrays
from hod_edge.training.design import choose_design
from hod_edge.training.options import FitOptions


@pytest.mark.parametrize(
    ("size", "labels", "asked", "focus", "shape"),
    [
        ((1080, 1920), "aa", {}, "patches", (192, 336)),
        ((3000, 100), "aa", {}, "patches", (512, 128)),
        ((1080, 1920), "aa", {"region": (0, 0, 0.5625, 1)}, "patches", (256, 256)),
        ((1080, 1920), "aa", {"input_size": 96}, "patches", (96, 96)),
        ((1080, 1920), "aa", {"focus": "frame"}, "frame", (160, 160)),
        ((1080, 1920), "ab", {}, "frame", (160, 160)),
        ((300, 300), "ab", {"focus": "patches"}, "patches", (256, 256)),
        ((64, 64), "aa", {}, "frame", (160, 160)),
        ((64, 64), "ab", {}, "frame", (128, 128)),
        ((28, 28), "ab", {}, "frame", (96, 96)),
        ((28, 28), "ab", {"input_size": 160}, "frame", (160, 160)),
        ((28, 28), "ab", {"effort": "fast"}, "frame", (128, 128)),
    ],
)
def test_the_data_decide_unless_the_user_does(size, labels, asked, focus, shape):
    source = from_arrays(np.zeros((2, *size), np.uint8), list(labels))
    design = choose_design(source, FitOptions.of(**asked))
    assert (design.focus, design.shape) == (focus, shape)


def test_a_smaller_input_buys_tuning_steps():
    sources = (from_arrays(np.zeros((2, side, side), np.uint8), list("ab")) for side in (28, 500))
    small, large = (choose_design(source, FitOptions()).effort for source in sources)
    assert 2 < small.tuning_steps / large.tuning_steps < (large.input_size / small.input_size) ** 2


@pytest.mark.parametrize(
    "asked", [{"focus": "pixels"}, {"patch_dim": 65}, {"method": "hod", "focus": "patches"}]
)
def test_bad_options_are_named(asked):
    with pytest.raises(HodError, match=list(asked)[-1]):
        FitOptions.of(**asked)
