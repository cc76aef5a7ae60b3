"""`hod-edge export`, and its graphs on stock onnxruntime beside `Detector`."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import hod_edge
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.frames.pixels import as_pixels
from hod_edge.model.file import load_model, save_model

pytest.importorskip("onnx")
from hod_edge.deploy.export import preprocessing, scoring

RELEASED = sorted((Path(__file__).parents[1] / "released").glob("format1*.hod"))


def assert_agrees(graph, model, frames):
    """In one batch, on `frames` that are familiar and not. Returns the graph's outputs."""
    session, detector = onnxruntime.InferenceSession(graph), hod_edge.Detector(model, device="cpu")
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    shape = session.get_inputs()[0].shape[1:3]
    pixels = list(map(as_pixels, frames))
    if metadata["frame"] is None:
        pixels = [frame.cropped(metadata["region"]) for frame in pixels]
    arrays = session.run(None, {"images": np.stack([frame.resized(shape) for frame in pixels])})
    results = dict(zip([output.name for output in session.get_outputs()], arrays, strict=True))

    verdicts, tolerance = list(map(detector.predict, frames)), 0.01 * detector.threshold
    assert metadata["threshold"] == detector.threshold
    assert 0 < results["is_ood"].sum() < len(frames)
    names = [*metadata["classes"], "unknown"]
    for is_ood, label, verdict in zip(results["is_ood"], results["label"], verdicts, strict=True):
        if abs(verdict.score - verdict.threshold) > 1e-5:  # one image has set the threshold
            assert (is_ood, names[label]) == (verdict.is_ood, verdict.label)
    assert np.abs(results["score"] - [v.score for v in verdicts]).max() < tolerance
    if verdicts[0].heat is None:
        assert "heat" not in results
    else:
        assert np.abs(results["heat"] - [v.heat for v in verdicts]).max() < tolerance
    return results


def changed(source, target, **changes):
    """A copy of a model with other preprocessing."""
    model = load_model(source)
    save_model(replace(model, preprocessing=replace(model.preprocessing, **changes)), target)
    return target


@pytest.fixture(scope="module")
def clothes(known, unknown):
    return [*known[0][:30], *unknown[0][:30]]


@pytest.mark.parametrize("frame", [(), (28, 28)])
def test_a_class_model_agrees(exported, fitted_path, clothes, frame):
    results = assert_agrees(exported(fitted_path, *frame), fitted_path, clothes)
    assert len(set(results["label"])) > 3


@pytest.mark.parametrize("frame", [(), (256, 192)])
def test_a_patch_model_agrees(exported, scene_path, scene, frame):
    frames = scene.frames(6)
    frames += [scene.with_object(frames[0], (90, 60, 90 + n, 60 + n)) for n in (4, 8, 16, 48)]
    assert_agrees(exported(scene_path, *frame), scene_path, frames)


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_a_released_model_agrees(exported, path, known, unknown):
    assert_agrees(exported(path, 28, 28), path, [*known[0][:150], *unknown[0][:150]])


@pytest.mark.filterwarnings("ignore::hod_edge.HodWarning")
def test_what_was_taught_is_familiar(exported, tiny, known, unknown, write_folder, tmp_path):
    name, negatives = 'négatif, "b"', 255 - known[0][:80]
    hod_edge.bank_add(tiny, write_folder(tmp_path / "a", negatives[:40]), label=name)
    hod_edge.bank_add(tiny, write_folder(tmp_path / "b", unknown[0][:3]), label="odd")
    frames = [*negatives[40:], *unknown[0][:60]]
    results, classes = assert_agrees(exported(tiny, 28, 28), tiny, frames), load_model(tiny).classes
    assert {classes.index(name), classes.index("odd")} <= set(results["label"])


@pytest.mark.parametrize("frame", [(), (512, 384)])
def test_a_region_and_a_mask_hide_what_lies_there(exported, scene_path, scene, tmp_path, frame):
    model = load_model(scene_path)
    scorer, (height, width) = model.fp32.scorer, model.preprocessing.shape
    pixels, cells = np.zeros((height, width), bool), np.zeros_like(scorer.patches.ignored)
    pixels[:32, :32] = cells[:4, :4] = True
    scorer = replace(scorer, patches=replace(scorer.patches, ignored=cells))
    prepare = replace(model.preprocessing, region=(0.5, 0.25, 1.0, 0.75), ignored=pixels)
    frames = [np.zeros((384, 512, 3), np.uint8) for _ in range(4)]
    for whole, box in zip(frames, [None, (0, 0, 20, 20), (140, 90, 220, 170), None], strict=True):
        (view,) = scene.frames(1)
        whole[96:288, 256:] = scene.with_object(view, box) if box else view
    frames[3][:, :256] = 255
    # The model was not fitted with this black corner, so it needs a threshold that allows for it.
    encode = CpuEncoder(model.fp32.graph)
    threshold = 1.05 * float(scorer.score(encode(prepare(as_pixels(frames[0]))[None]))[0])
    variants = {"fp32": replace(model.fp32, scorer=scorer, threshold=threshold)}
    save_model(replace(model, preprocessing=prepare, variants=variants), path := tmp_path / "m.hod")

    results = assert_agrees(exported(path, *frame), path, frames)
    assert results["is_ood"].tolist() == [False, False, True, False]
    assert not results["heat"][:, cells].any()


def test_it_says_what_it_wrote_and_needs_no_torch(tiny, tmp_path):
    script = (
        "import sys; sys.modules['torch'] = None; from hod_edge.cli.export import export as e; e()"
    )
    command = [sys.executable, "-c", script, tiny, "--frame", "60", "61"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "(n, 61, 60, 3)" in done.stdout and not done.stderr
    session = onnxruntime.InferenceSession(tmp_path / "detector.onnx")
    assert session.get_inputs()[0].shape == ["n", 61, 60, 3]
    assert session.get_modelmeta().custom_metadata_map["frame"] == "[60, 61]"


@pytest.mark.parametrize(
    ("changes", "arguments", "warning"),
    [
        ({"aspect": 4 / 3}, ["--frame", 48, 64], "aspect ratio of 1.33"),
        ({"region": (0.0, 0.0, 0.5, 1.0)}, [], "Crop each frame"),
        ({"levels": (7000, 9000)}, [], "255 * (value - 7000) / 2000"),
    ],
)
def test_it_warns_of_input_that_would_mislead(export, tiny, tmp_path, changes, arguments, warning):
    result = export(changed(tiny, tiny, **changes), "-o", tmp_path / "a.onnx", *arguments)
    assert result.exit_code == 0 and warning in result.output


def test_a_16_bit_model_takes_bytes_scaled_as_it_says(exported, tiny, clothes):
    graph = exported(changed(tiny, tiny, levels=(7000, 9000)), 28, 28)
    raw = (np.array(clothes) * 8.1 + 6990).astype(np.uint16)
    images = np.floor(255 * (raw - 7000.0) / 2000 + 0.5).clip(0, 255).astype(np.uint8)
    inputs = {"images": images[..., None].repeat(3, 3)}
    (scores,) = onnxruntime.InferenceSession(graph).run(["score"], inputs)
    detector = hod_edge.Detector(tiny, device="cpu")
    assert np.abs(scores - detector.score(list(raw))).max() < 0.01 * detector.threshold


@pytest.mark.parametrize("frame", [(0, 10), (-4, 10), (20_000, 10), (16_000, 16_000)])
def test_an_impossible_frame_is_refused(export, tiny, tmp_path, frame):
    result = export(tiny, "-o", tmp_path / "a.onnx", "--frame", *frame)
    assert result.exit_code == 1 and "{} x {}".format(*frame) in result.output


def test_no_model_is_written_over(export, tiny, tmp_path):
    content, other = tiny.read_bytes(), tmp_path / "other.hod"
    other.write_bytes(content)
    (link := tmp_path / "link.onnx").symlink_to(tiny)
    for output, reason in [(tiny, "itself"), (link, "itself"), (other, "not a .onnx file")]:
        result = export(tiny, "-o", output)
        assert result.exit_code == 1 and reason in result.output
    assert tiny.read_bytes() == other.read_bytes() == content


def test_without_onnx_it_names_the_extra(export, tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for name in [name for name in sys.modules if name.startswith("hod_edge.deploy.export.")]:
        monkeypatch.delitem(sys.modules, name)
    assert 'needs onnx: pip install -e ".[export]"' in export(tiny).output


def without_taught_clusters(real):
    def novelty(features, novelty):
        return real(features, replace(novelty, clusters=novelty.clusters[:-1]))

    return novelty


@pytest.mark.parametrize(
    ("module", "name", "fault", "reason"),
    [
        (scoring, "_novelty", without_taught_clusters, "moves a score"),
        (scoring, "_majority", lambda real: lambda *a: real(*a) * np.int32(0), "other classes"),
        (preprocessing, "span", lambda real: lambda a, b, n: real(a, b, n - 1), "resizes"),
    ],
)
def test_a_graph_that_differs_is_not_written(
    export, tiny, tmp_path, monkeypatch, module, name, fault, reason
):
    monkeypatch.setattr(module, name, fault(getattr(module, name)))
    (output := tmp_path / "a.onnx").write_bytes(b"the last export")
    result = export(tiny, "-o", output, "--frame", 50, 50)
    assert result.exit_code == 1 and reason in result.output
    assert output.read_bytes() == b"the last export"
