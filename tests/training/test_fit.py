from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision

import hod_edge
from hod_edge import HodError
from hod_edge.data.survey import survey
from hod_edge.model.summary import summarise
from hod_edge.statistics.metrics import auroc
from hod_edge.training import fit as fitting
from hod_edge.training.backbones import pretrained_backbone
from hod_edge.training.options import EFFORTS

QUICK = {"effort": "fast", "input_size": 64, "steps": 30, "progress": False}


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    def run(images, labels, **options):
        folder = tmp_path_factory.mktemp("fit")
        np.savez(folder / "m.npz", images=images, labels=labels)
        return hod_edge.fit(folder / "m.npz", **{"output": folder / "m.hod"} | QUICK | options)

    return run


@pytest.fixture(scope="module")
def few(training):
    return training[0][:150], training[1][:150]  # about 30 of each class


@pytest.fixture(scope="module")
def plain(fit, few):
    return fit(*few)


@pytest.fixture
def brief_tuning(monkeypatch):
    brief = replace(EFFORTS["default"], tuning_steps=12, most_decoys=200)
    monkeypatch.setitem(EFFORTS, "default", brief)
    return {"effort": "default", "steps": 5}


@pytest.fixture
def quality(known, unknown):
    return lambda detector: auroc(detector.score(known[0][::2]), detector.score(unknown[0][::2]))


@pytest.mark.parametrize(
    "options",
    [{"dim": 2}, {"method": "hod"}, {"backbone": "resnet18.a1_in1k", "dim": 64, "input_size": 32}],
    ids=str,
)
def test_other_shapes_detect_too(fit, few, quality, options):
    detector = fit(*few, **options)
    assert detector.embed(few[0][:2]).shape == (2, options.get("dim", 16))
    assert quality(detector) > 0.7


def test_only_the_region_counts_and_the_input_need_not_be_square(
    fit, few, known, unknown, monkeypatch
):
    def doubled(images):
        return np.concatenate([images, images[::-1]], axis=2)

    monkeypatch.setattr(fitting, "survey", lambda source, _, *rest: survey(source, (48, 80), *rest))
    detector = fit(doubled(few[0]), few[1], region=(0, 0, 0.5, 1))
    frames = [np.hstack([known[0][0], other]) for other in known[0][:3]]
    assert len(set(detector.score(frames))) == 1
    facts = summarise(detector.model)
    assert (facts["input_shape"], facts["input_size"]) == ((48, 80), 80)
    assert auroc(*(detector.score(doubled(part[0][::2])) for part in (known, unknown))) > 0.7
    assert facts["catch"]["altered"] > 0.5


def test_the_seed_decides_everything(fit, few, brief_tuning, monkeypatch):
    def fitted(seed, cores):
        monkeypatch.setattr("hod_edge.data.stack.usable_cores", lambda: cores)
        return fit(*few, seed=seed, input_size=32, **brief_tuning).path.read_bytes()

    assert fitted(1, cores=1) == fitted(1, cores=3) != fitted(2, cores=1)


def test_one_class_from_a_flat_folder(training, known, write_folder, tmp_path):
    folder = write_folder(tmp_path / "trousers", training[0][training[1] == "trouser"][:120])
    detector = hod_edge.fit(folder, output=tmp_path / "m.hod", **QUICK)
    scores, trousers = detector.score(known[0]), known[1] == "trouser"
    assert auroc(scores[trousers], scores[~trousers]) > 0.95


def test_a_rare_class_is_still_known(fit, training, known):
    images, labels = training
    rows = np.r_[np.flatnonzero(labels == "coat"), np.flatnonzero(labels == "trouser")[:30]]
    detector = fit(images[rows], labels[rows], bank_size=10_000)
    assert summarise(detector.model)["bank_bytes"] in range(8000, 10_001)
    found = [detector.predict(image).label for image in known[0][known[1] == "trouser"]]
    assert found.count("trouser") > 0.7 * len(found)


def test_a_hundred_classes(fit, training, quality):
    images, labels = training[0][:600], training[1][:600]
    detector = fit(images, [f"{label} {row % 20}" for row, label in enumerate(labels)])
    assert len(summarise(detector.model)["classes"]) == 100
    assert quality(detector) > 0.7


def test_a_few_unknown_examples_help(fit, few, plain, known, unknown, write_folder, tmp_path):
    sandals = unknown[0][unknown[1] == "sandal"]
    examples = write_folder(tmp_path / "bad", sandals[:10])
    before, after = (
        auroc(detector.score(known[0][::2]), detector.score(sandals[10:]))
        for detector in (plain, fit(*few, unknown=examples))
    )
    assert 1 - after < min(0.9 * (1 - before), 0.08)
    with pytest.raises(HodError, match="both the known and the unknown"):
        fit(*few, unknown=write_folder(tmp_path / "mixed", few[0][:2]))


def test_the_papers_recipe_deploys_like_any_other(
    fit, few, known, unknown, write_folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("RANK", "3")  # means nothing outside torchrun
    examples = write_folder(tmp_path / "bad", unknown[0][:40])
    paper = {"preset": "paper", "backbone": "resnet18-slim", "input_size": None, "alpha": 0.1}
    detector = fit(*few, dim=128, steps=12, unknown=examples, **paper)
    assert detector.variant.scorer.curvature != 1
    assert detector.embed(few[0][:2]).shape == (2, 128)
    assert auroc(detector.score(known[0]), detector.score(unknown[0][40:])) > 0.6


def test_weights_from_a_timm_file(fit, few, plain, tmp_path):
    name = EFFORTS["fast"].backbone
    torch.save(timm.create_model(name, pretrained=True).state_dict(), tmp_path / f"{name}.pth")
    local = fit(*few, backbone=str(tmp_path / f"{name}.pth"))
    assert local.path.read_bytes() == plain.path.read_bytes()


def test_weights_from_a_torchvision_file(fit, few, brief_tuning, tmp_path):
    torch.manual_seed(0)
    network, file = torchvision.models.squeezenet1_1(), tmp_path / "squeezenet1_1-b8a52dc0.pth"
    torch.save(network.state_dict(), file)
    backbone, images = pretrained_backbone(str(file), (64, 64)), torch.rand(2, 3, 64, 64)
    expected = network.features((images - backbone.mean) / backbone.std)
    # Channels-last convolutions add in another order. Other weights would differ by about 1.
    torch.testing.assert_close(backbone(images).frame[-1], expected, rtol=1e-3, atol=1e-3)
    assert fit(*few, backbone=str(file), **brief_tuning).model.settings.backbone == "squeezenet1_1"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dim": 1}, "from 2 to 64"),
        ({"dim": 65}, "from 2 to 64"),
        ({"dim": 2.5}, "whole number"),
        ({"k": 500}, "above the bank's size"),
        ({"bank_size": 100}, "above the bank's size"),
        ({"false_alarm_rate": 0.001}, "Too few images to calibrate"),
        ({"false_alarm_rate": 5}, "between 0 and 1"),
        ({"backbone": "resnet19"}, "not a timm or torchvision model"),
        ({"backbone": "gone.pth"}, "does not exist"),
        ({"effort": "huge"}, "effort must be"),
        ({"alpha": 0.1}, "paper preset"),
        ({"region": (0, 0, 640, 480)}, "shares of the frame"),
        ({"dims": 4}, "no option dims"),
    ],
    ids=str,
)
def test_a_refused_fit_leaves_the_model_whole(fit, few, tiny, options, cause):
    before = tiny.read_bytes()
    with pytest.raises(HodError, match=cause):
        fit(*few, output=tiny, **options)
    assert tiny.read_bytes() == before


def test_an_interrupted_fit_leaves_the_model_whole(fit, few, tiny, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(fitting, "measured", interrupt)
    before = tiny.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        fit(*few, output=tiny, steps=1)
    assert tiny.read_bytes() == before


def test_fit_never_overwrites_something_else(fit, few, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(HodError, match=r"not a \.hod file"):
        fit(*few, output=tmp_path / "notes.txt")
