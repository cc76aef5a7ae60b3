import subprocess
import sys
import warnings
import zipfile

import numpy as np
import pytest
from PIL import Image, ImageFilter

import hod_edge
from hod_edge import HodError, HodWarning, geometry
from hod_edge.model.summary import summarise
from hod_edge.statistics.metrics import auroc


def test_it_accepts_the_known_and_flags_the_unknown(detector, known, unknown):
    familiar, strange = detector.score(known[0]), detector.score(unknown[0])
    assert np.mean(familiar > detector.threshold) < 0.1
    assert np.mean(strange > detector.threshold) > 0.5
    assert auroc(familiar, strange) > 0.88


def test_it_names_the_class(detector, known):
    pairs = [
        (detector.predict(i), label) for i, label in zip(known[0][:150], known[1], strict=False)
    ]
    assert np.mean([v.label == label for v, label in pairs if not v.is_ood]) > 0.88


def test_the_default_model_is_compact_and_private(detector, fitted_path):
    facts, variant = summarise(detector.model), detector.model.fp32
    assert facts["bank_bytes"] < 64 * facts["bank_rows"] * 1.4 and facts["novelty_bytes"] < 4000
    assert facts["catch"]["blank"] == facts["catch"]["foreign"] == 1 and len(facts["strays"]) < 12
    assert not facts["demo"]
    assert not np.isin(variant.held_out.images.hashes, detector.model.trained_on).any()
    assert np.isin(variant.scorer.bank.hashes, detector.model.trained_on).all()
    with zipfile.ZipFile(fitted_path) as archive:
        stored = b"".join(map(archive.read, archive.namelist()))
    for text in ("site-packages", "pytest-"):
        assert text.encode() not in stored
        assert text.encode("utf-32-le") not in stored


def test_broken_pictures_are_flagged(detector, known):
    noise = np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
    blurred = [Image.fromarray(i).filter(ImageFilter.GaussianBlur(3)) for i in known[0][:10]]
    assert all(map(detector.is_ood, [noise, noise * 0, noise * 0 + 255, *blurred]))


def test_every_call_tells_the_same_story(detector, known, unknown):
    scorer = detector.variant.scorer
    frames = [*known[0][:6], *unknown[0][:6]]
    bank = scorer.bank.tangents.astype(float)
    distances = np.sort(geometry.pairwise_distance(detector.embed(frames).astype(float), bank))
    for frame, score, nearest in zip(frames, detector.score(frames), distances, strict=True):
        verdict = detector.predict(frame)
        assert (verdict.score, verdict.threshold) == (score, detector.threshold)
        assert verdict.is_ood is detector.is_ood(frame) is bool(score > detector.threshold)
        assert verdict.is_ood == (verdict.label == "unknown") == bool(verdict.reason)
        assert verdict.p_value <= 0.05 if verdict.is_ood else verdict.p_value > 0.01
        found = [neighbour.distance for neighbour in verdict.neighbours]
        assert found == pytest.approx(nearest[: scorer.k], abs=1e-4)


def test_any_way_of_giving_several_frames(detector, known, write_folder, tmp_path):
    frames = known[0][:5]
    expected = detector.score(list(frames))
    files = sorted(write_folder(tmp_path, frames).iterdir())
    for several in (frames, frames[..., None], iter(frames), files):
        assert np.array_equal(detector.score(several), expected)
    assert np.array_equal(detector.score(frames[0]), expected[:1])
    assert detector.score([]).shape == (0,)
    assert detector.embed([]).shape == (0, 16)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (None, "failed camera"),
        (np.zeros((0, 0, 3), np.uint8), "empty"),
        (np.zeros((3, 48, 64), np.uint8), "channels-first"),
        (np.zeros((48, 64, 2), np.uint8), "1, 3 or 4 channels"),
        (np.full((48, 64, 3), np.nan), "non-finite"),
        (np.zeros((48, 64, 3), np.float32), "float32"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "megapixels"),
        ("missing.jpg", "missing.jpg"),
        (b"bytes", "these bytes: It is damaged"),
        (b"", "these bytes: It is damaged"),
        (7, "not int"),
    ],
)
def test_bad_frames(detector, frame, cause):
    for call in (detector.is_ood, detector.predict, detector.predict_batch, detector.embed):
        with pytest.raises(HodError, match=cause):
            call(frame)


def test_finding_the_model(fitted_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HOD_EDGE_MODEL", raising=False)
    with pytest.raises(HodError, match="hod-edge fit"):
        hod_edge.Detector()
    (tmp_path / "detector.hod").write_bytes(fitted_path.read_bytes()[:100_000])
    with pytest.raises(HodError, match="damaged"):
        hod_edge.Detector()
    monkeypatch.setenv("HOD_EDGE_MODEL", str(fitted_path))
    assert hod_edge.Detector(device="cpu").path == fitted_path


@pytest.mark.parametrize("option", [{"channels": "rbg"}, {"device": "tpu"}, {"threads": -1}])
def test_bad_options(fitted_path, option):
    with pytest.raises(HodError, match=next(iter(option))):
        hod_edge.Detector(fitted_path, **option)


def test_closing(fitted_path, known):
    with hod_edge.Detector(fitted_path) as detector:
        detector.is_ood(known[0][0])
    with pytest.raises(HodError, match="closed"):
        detector.is_ood(known[0][0])


def test_a_verdict_needs_no_torch(fitted_path):
    code = (
        "import sys, numpy, hod_edge, hod_edge.cli.main\n"
        "assert hod_edge.Detector(sys.argv[1], device='cpu').is_ood(numpy.zeros((9, 9), 'u1'))\n"
        "assert not {'torch', 'onnx', 'cv2', 'scipy', 'matplotlib'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code, fitted_path], check=True)


@pytest.mark.trains
def test_swapped_channels_are_noticed_once(training, known, write_folder, tmp_path):
    def reddened(images):
        return (images[..., None] * [1, 0.5, 0.1]).astype(np.uint8)

    folder = write_folder(tmp_path / "red", reddened(training[0][:120]))
    quick = {"effort": "fast", "input_size": 64, "steps": 30, "progress": False}
    right = hod_edge.fit(folder, output=tmp_path / "m.hod", **quick)
    frames = reddened(known[0][:12])
    with pytest.warns(HodWarning, match='channels="bgr"') as caught:
        assert (right.score(frames[..., ::-1]) > right.threshold).all()
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        swapped = hod_edge.Detector(right.path, channels="bgr").score(frames[..., ::-1])
    assert np.array_equal(swapped, right.score(frames))
