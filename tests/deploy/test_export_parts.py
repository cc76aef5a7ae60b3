"""The exported resize, search and verdict, each against the code that it stands for."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hod_edge import LorentzIndex, geometry
from hod_edge.frames.pixels import WHOLE_FRAME, Pixels
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.model.file import load_model

pytest.importorskip("onnx")
from hod_edge.deploy.export.builder import Builder
from hod_edge.deploy.export.check import run
from hod_edge.deploy.export.graph import scoring_graph
from hod_edge.deploy.export.preprocessing import preprocessed
from hod_edge.deploy.export.search import nearest


def resize_errors(frame, shape, region):
    rng, builder = np.random.default_rng(0), Builder()
    preprocessing = Preprocessing(shape, region, ignored=rng.random(shape) < 0.1)
    builder.output("pixels", preprocessed(builder, preprocessing, frame), np.float32, *shape, 3)
    images = rng.integers(256, size=(2, *frame, 3), dtype=np.uint8)
    pixels = run(builder.model.SerializeToString(), {"images": images})["pixels"]
    return np.abs(pixels - [preprocessing(Pixels(image)) for image in images])


def shapes(most):
    return st.tuples(st.integers(1, most), st.integers(1, most))


@settings(max_examples=40)
@given(shapes(120), shapes(48), st.sampled_from([WHOLE_FRAME, (0.13, 0.4, 0.9, 0.77)]))
@example((64, 64), (32, 32), WHOLE_FRAME)  # a quarter of the means end in a half
@example((1080, 1920), (224, 288), WHOLE_FRAME)
@example((1, 16_381), (1, 160), WHOLE_FRAME)  # the finest weights
@example((3, 1), (1021, 1), WHOLE_FRAME)
def test_the_resize_gives_the_same_bytes(frame, shape, region):
    assert not resize_errors(frame, shape, region).any()


def test_sums_beyond_float32_are_rarely_one_level_out():
    errors = resize_errors((1009, 1013), (160, 160), WHOLE_FRAME)
    assert errors.max() <= 1 and errors.mean() < 2e-4


def search(queries, bank, curvature, k, resolution=0.0, per_frame=1):
    builder = Builder()
    given = builder.input("queries", np.float32, bank.shape[1])
    found = nearest(given, bank, curvature, k, resolution, per_frame)
    builder.output("distances", found.distances, np.float32, k)
    builder.output("rows", found.rows, np.int64, k)
    return run(builder.model.SerializeToString(), {"queries": queries})


@settings(max_examples=40)
@given(
    dim=st.sampled_from([2, 16, 128]),
    radius=st.sampled_from([0.01, 1, 2.5, 3, 5, 8]),
    curvature=st.sampled_from([1e-3, 0.1, 1, 10]),
    k=st.sampled_from([1, 5, 200]),
    blur=st.sampled_from([0, 0.003]),  # the second allows one product, up to radius 2.8
    per_frame=st.sampled_from([1, 2000]),  # many queries split the bank into parts
)
@example(dim=128, radius=8, curvature=10, k=1000, blur=0.003, per_frame=1)
@example(dim=16, radius=8, curvature=1, k=1, blur=0.003, per_frame=1)
def test_close_neighbours_keep_their_distances(dim, radius, curvature, k, blur, per_frame):
    rng = np.random.default_rng(dim)
    centres = rng.normal(size=(3, dim))
    centres *= radius / np.linalg.norm(centres, axis=1, keepdims=True)
    # About 0.2 apart at any radius, which one matrix product cannot resolve at radius 8.
    steps = rng.normal(size=(3016, dim)) * 0.15 / dim**0.5 * radius / np.sinh(radius)
    points = ((centres[rng.integers(3, size=3016)] + steps) / curvature**0.5).astype(np.float32)
    queries, bank = points[:16], points[14:]  # two queries are rows
    queries[0] = 0
    found = search(queries, bank, curvature, k, blur / curvature**0.5, per_frame)
    expected, _ = LorentzIndex(bank, curvature, "cpu").search(queries, k)
    measured = geometry.distance(queries[:, None].astype(float), bank[found["rows"]], curvature)
    rounding = 1e-6 * (np.cosh(radius) + 20)
    tolerance = (rounding + max(blur, 1e-5 * np.sinh(radius))) / curvature**0.5
    np.testing.assert_allclose(found["distances"], expected, atol=tolerance, rtol=1e-4)
    np.testing.assert_allclose(measured, expected, atol=tolerance, rtol=1e-4)


def test_a_bank_of_k_equal_rows_is_given_in_order():
    found = search(np.ones((1, 4), np.float32), np.zeros((3, 4), np.float32), 1.0, 3)
    assert found["rows"].tolist() == [[0, 1, 2]]
    np.testing.assert_allclose(found["distances"], 2, rtol=1e-5)


@pytest.fixture(scope="module")
def model(fitted_path):
    return load_model(fitted_path)


def familiar_outputs(model, count):
    held_out, patches = model.fp32.held_out, model.fp32.scorer.patches
    outputs = held_out.images.outputs[np.argsort(held_out.scores)[:count]]
    grids = np.resize(patches.tangents, (count, *model.fp32.probes.patches.shape[1:]))
    return replace(outputs, patches=grids)


@pytest.mark.parametrize("name", ["head", "features", "patches"])
def test_a_value_that_is_not_finite_flags_its_own_frame(model, name):
    outputs = familiar_outputs(model, 5)
    getattr(outputs, name).reshape(5, -1)[:4, 3] = np.nan, np.inf, -np.inf, 1e30
    results = run(scoring_graph(model), vars(outputs))
    assert results["is_ood"].tolist() == [True] * 4 + [False]
    assert (results["score"][:4] == np.inf).all() and (results["label"][:4] == -1).all()
    assert np.isfinite(results["heat"][4]).all() and results["label"][4] >= 0


@pytest.mark.parametrize("onset", [None, 0.0, 0.5])
def test_patches_speak_from_their_onset(model, onset):
    scorer, outputs = model.fp32.scorer, familiar_outputs(model, 12)
    scorer = replace(scorer, patches=replace(scorer.patches, onset=onset))
    model = replace(model, variants={"fp32": replace(model.fp32, scorer=scorer)})
    outputs.patches[:, 0, :3, 0] += np.linspace(0, 1, 12)[:, None]
    results = run(scoring_graph(model), vars(outputs))
    np.testing.assert_allclose(results["score"], scorer.score(outputs), atol=1e-4)
    assert results["is_ood"].any() == (onset is not None)
