import numpy as np
import pytest

from hod_edge import HodError
from hod_edge.data.sources import from_arrays
from hod_edge.training.design import choose_design, retraining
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
    ],
)
def test_the_data_decide_unless_the_user_does(size, labels, asked, focus, shape):
    source = from_arrays(np.zeros((2, *size), np.uint8), list(labels))
    design = choose_design(source, FitOptions.of(**asked))
    assert (design.focus, design.shape) == (focus, shape)


def test_small_pictures_are_retrained_smaller_and_for_longer():
    def effort(side, **asked):
        source = from_arrays(np.zeros((2, side, side), np.uint8), list("ab"))
        options = FitOptions.of(**asked)
        design = retraining(choose_design(source, options), source, options)
        assert design.retrains and design.shape == (design.effort.input_size,) * 2
        return design.effort

    tiny, small, large = map(effort, (28, 64, 500))
    assert (tiny.input_size, small.input_size, large.input_size) == (96, 128, 160)
    assert 2 < tiny.tuning_steps / large.tuning_steps < (160 / 96) ** 2
    assert effort(28, input_size=160) == large


@pytest.mark.parametrize(
    "asked", [{"focus": "pixels"}, {"patch_dim": 65}, {"method": "hod", "focus": "patches"}]
)
def test_bad_options_are_named(asked):
    with pytest.raises(HodError, match=list(asked)[-1]):
        FitOptions.of(**asked)
