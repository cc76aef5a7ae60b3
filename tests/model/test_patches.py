"""The members of format 2 that only a model with patches has."""

import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from hod_edge import HodError
from hod_edge.model.file import load_model, save_model

PATCH = "variants", "fp32", "banks", "patch"
APPEARANCE = "variants", "fp32", "appearance"


@pytest.fixture
def edited(scene_path, tmp_path):
    """Load the model with one member's bytes passed through `change`, under a right CRC."""

    def load(member, change):
        with zipfile.ZipFile(scene_path) as old, zipfile.ZipFile(tmp_path / "m.hod", "w") as new:
            assert member in old.namelist()
            for name in old.namelist():
                new.writestr(name, change(old.read(name)) if name == member else old.read(name))
        return load_model(tmp_path / "m.hod")

    return load


@pytest.mark.parametrize("onset", [None, 0.0, 0.7])
def test_patches_and_appearance_survive(scene_path, tmp_path, onset):
    model = load_model(scene_path)
    old, usual = model.fp32.scorer.patches, model.fp32.appearance
    labels = np.resize(["", "né\x1b"], len(old.labels))
    ignored = np.eye(*old.ignored.shape, dtype=bool)
    patches = replace(old, labels=labels, ignored=ignored, offset=0.25, weight=3.5, onset=onset)
    variant = replace(model.fp32, scorer=replace(model.fp32.scorer, patches=patches))
    model = replace(model, variants={"fp32": variant}, threshold_by_hand=True)
    save_model(model, tmp_path / "m.hod")
    read = load_model(tmp_path / "m.hod")
    assert read.threshold_by_hand and usual.layout.shape == (16, 16)
    for name in ("tangents", "labels", "ignored", "offset", "weight", "onset"):
        assert np.array_equal(getattr(read.fp32.scorer.patches, name), getattr(patches, name))
    for name, value in vars(usual).items():
        assert np.array_equal(getattr(read.fp32.appearance, name), value)
    assert np.array_equal(read.fp32.nuisance, variant.nuisance)
    assert np.array_equal(read.fp32.challenges.outputs.patches, variant.challenges.outputs.patches)


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("fp32/patch/tangents", lambda array: array[:0]),
        ("fp32/patch/tangents", lambda array: array[1:]),
        ("fp32/patch/tangents", lambda array: array[:, 1:]),
        ("fp32/patch/tangents", lambda array: array * np.nan),
        ("fp32/patch/tangents", lambda array: array * 1e6),
        ("fp32/patch/tangents", lambda array: array.astype(float)),
        ("fp32/patch/ignored", np.transpose),
        ("fp32/patch/ignored", np.ravel),
        ("fp32/patch/ignored", np.ones_like),
        ("fp32/patch/ignored", np.uint8),
        ("fp32/probes/patches", lambda array: array[:, 1:]),
        ("fp32/calibration/nuisance", lambda array: array * np.nan),
        ("updates/fp32/held_out/patches", lambda array: array[:, :, 1:]),
        ("updates/fp32/challenges/patches", lambda array: array[1:]),
    ],
)
def test_a_wrong_array_is_refused(edited, member, change):
    def changed(content):
        np.save(file := io.BytesIO(), change(np.load(io.BytesIO(content))))
        return file.getvalue()

    with pytest.raises(HodError, match="damaged"):
        edited(f"{member}.npy", changed)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (PATCH, None),
        (PATCH, {}),
        ((*PATCH, "weight"), 0),
        ((*PATCH, "offset"), float("nan")),
        ((*PATCH, "offset"), None),
        ((*PATCH, "onset"), -1),
        ((*PATCH, "onset"), ""),
        ((*APPEARANCE, "sharpness"), float("nan")),
        ((*APPEARANCE, "contrast"), "x"),
        ((*APPEARANCE, "layout"), [[1.0]]),
        ((*APPEARANCE, "layout"), [[-9.0] * 16] * 16),
        (("threshold_by_hand",), "no"),
    ],
)
def test_a_wrong_entry_is_refused(edited, path, value):
    def changed(content):
        node = root = json.loads(content)
        for key in path[:-1]:
            node = node[key]
        node[path[-1]] = value
        return json.dumps(root)

    with pytest.raises(HodError, match="damaged"):
        edited("manifest.json", changed)
