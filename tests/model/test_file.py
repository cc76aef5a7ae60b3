import io
import json
import pickle
import struct
import zipfile
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from hod_edge import Detector, HodError
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.model.archive import MAX_UNPACKED_BYTES
from hod_edge.model.file import load_model, save_model, write_model
from hod_edge.model.probes import probe_images

# Written once and never again: a tiny graph, five fitted classes and an added one.
FORMAT_1 = Path(__file__).parents[1] / "released" / "format1.hod"


def as_bytes(model):
    content = io.BytesIO()
    write_model(model, content)
    return content.getvalue()


TINY = load_model(FORMAT_1)
CONTENTS = {1: FORMAT_1.read_bytes(), 2: as_bytes(TINY)}


def write_edited(path, content, member, change, compression=zipfile.ZIP_DEFLATED):
    """A model with one member's bytes passed through `change`, under a right CRC."""
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(path, "w", compression) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))
    return path


@pytest.fixture
def edited(tmp_path):
    return lambda *edit, version=1: write_edited(tmp_path / "edited.hod", CONTENTS[version], *edit)


def manifest_with(**values):
    return "manifest.json", lambda content: json.dumps(json.loads(content) | values)


def test_format_1_still_gives_its_verdicts(known, unknown):
    detector = Detector(FORMAT_1, device="cpu")
    sandal = unknown[0][unknown[1] == "sandal"][-1]
    assert detector.threshold == pytest.approx(0.4231, rel=1e-3)
    assert detector.score([*known[0][:3], sandal]) == pytest.approx(
        [0.09039, 0.16994, 0.23107, 0.15374], rel=1e-3
    )
    probes = CpuEncoder(detector.variant.graph)(probe_images((32, 32)))
    assert probes.features == pytest.approx(detector.variant.probes.features, abs=1e-4)


def plain(value):
    """A model as nested lists, for comparing."""
    if is_dataclass(value):
        return [plain(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, dict | tuple):
        return list(map(plain, value.items() if isinstance(value, dict) else value))
    return value.tolist() if isinstance(value, np.ndarray) else value


def test_a_fitted_model_survives_and_holds_no_absolute_paths(fitted_path):
    model = load_model(fitted_path)
    assert as_bytes(model) == fitted_path.read_bytes()
    assert all(len(Path(name).parts) == 2 for name in model.fp32.scorer.bank.names)


# With the lone surrogates that stand for a file name's bytes that are not UTF-8.
texts = st.text(st.characters(min_codepoint=1, codec="utf-8") | st.just("\udce9"), max_size=12)


@settings(max_examples=40)
@given(
    words=st.lists(texts, min_size=1, max_size=4),
    levels=st.lists(st.integers(0, 65535), min_size=2, max_size=2, unique=True).map(sorted),
    aspect=st.none() | st.floats(0.01, 100),
    threshold=st.floats(0, 10),
    precision=st.sampled_from([None, "fp16", "fp32"]),
    classes=st.integers(1, 6),
    ignored=st.none() | st.integers(-31, 30).map(lambda k: ~np.tri(32, k=k, dtype=bool)),
)
def test_any_model_survives_writing_and_reading(
    tmp_path_factory, words, levels, aspect, threshold, precision, classes, ignored
):
    scorer = TINY.fp32.scorer
    scorer = scorer.keeping(np.isin(scorer.bank.labels, TINY.classes[:classes]))
    renamed = np.resize(np.array(words), len(scorer.bank))
    scorer = replace(scorer, bank=replace(scorer.bank, labels=renamed, names=renamed[::-1]))
    model = replace(
        TINY,
        preprocessing=Preprocessing((32, 32), (0.0, 0.1, 0.7, 1.0), tuple(levels), aspect, ignored),
        variants={"fp32": replace(TINY.fp32, scorer=scorer, threshold=threshold)},
        strays=tuple(words),
        precision=precision,
        refused={"int8": words[0]},
    )
    save_model(model, path := tmp_path_factory.getbasetemp() / "any.hod")
    assert plain(load_model(path)) == plain(model)


@pytest.mark.parametrize("version", CONTENTS)
@settings(max_examples=500)
@given(place=st.integers(0, 1 << 20) | st.integers(-1800, -1), bit=st.integers(0, 8))
def test_damage_is_refused_or_harmless(tmp_path_factory, version, place, bit):
    """Negative places are in the zip's directory."""
    content, path = bytearray(CONTENTS[version]), tmp_path_factory.getbasetemp() / "damaged"
    place %= len(content)
    if bit == 8:
        del content[place:]
    else:
        content[place] ^= 1 << bit
    path.write_bytes(content)
    try:
        model = load_model(path)
    except HodError:
        return
    assert as_bytes(model) == CONTENTS[2]


def entries(node, path=()):
    yield path
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from entries(node[key], (*path, key))


with zipfile.ZipFile(io.BytesIO(CONTENTS[2])) as _archive:
    MEMBERS, MANIFEST = _archive.namelist(), json.loads(_archive.read("manifest.json"))


def manifest_at(path, value):
    def change(content):
        node = root = json.loads(content)
        for key in path[:-1]:
            node = node[key]
        node[path[-1]] = value
        return json.dumps(root)

    return "manifest.json", change


@pytest.mark.filterwarnings("ignore::hod_edge.HodWarning")
@settings(max_examples=400)
@given(
    path=st.sampled_from(list(entries(MANIFEST))[1:]),
    value=st.sampled_from([None, -1, 0, 0.5, 10**30, float("nan"), "", "x", [], [1], {}, True]),
)
def test_any_manifest_is_refused_or_works(tmp_path_factory, known, path, value):
    file = tmp_path_factory.getbasetemp() / "odd.hod"
    write_edited(file, CONTENTS[2], *manifest_at(path, value))
    with suppress(HodError):
        assert np.isfinite(Detector(file, device="cpu").predict(known[0][0]).score)


@pytest.mark.parametrize("member", MEMBERS)
def test_a_wrong_member_is_refused(edited, member):
    array = io.BytesIO()
    np.save(array, np.zeros((1, 2, 3), np.float32))
    for content in (b"", b'[["a"]]', array.getvalue()):
        with pytest.raises(HodError, match="damaged"):
            load_model(edited(member, lambda _, content=content: content, version=2))


@pytest.mark.parametrize("version", CONTENTS)
def test_a_graph_that_disagrees_with_the_manifest_is_refused(edited, version):
    other = load_model(FORMAT_1.with_name("format1-hod.hod")).fp32.graph
    stated = {1: (("input_size",), 64), 2: (("preprocessing", "shape"), [32, 64])}
    size = manifest_at(*stated[version])
    for edit in (("fp32/encoder.onnx", lambda _: other), size):
        with pytest.raises(HodError, match="graph's signature"):
            load_model(edited(*edit, version=version))


@pytest.mark.parametrize("path", [("preprocessing", "mask"), ("variants", "fp32", "banks", "clip")])
def test_what_a_later_release_adds_is_never_passed_over(edited, path):
    with pytest.raises(HodError, match=f"{path[-1]}.*Upgrade"):
        load_model(edited(*manifest_at(path, {}), version=2))


def test_newer_format_names_its_version(edited):
    with pytest.raises(HodError, match=r"format version 7.*Upgrade"):
        load_model(edited("manifest.json", lambda _: '{"format": 7}'))


@pytest.mark.parametrize(
    "values",
    [
        {"k": 0},
        {"k": 10**6},
        {"dim": 5},
        {"curvature": -1},
        {"input_size": 10**5},
        {"false_alarm_rate": 2},
        {"region": [0, 0, 2, 1]},
        {"variants": {}},
        {"format": "one"},
    ],
)
def test_nonsense_in_the_manifest(edited, values):
    with pytest.raises(HodError, match="damaged"):
        load_model(edited(*manifest_with(**values)))


@pytest.mark.parametrize(
    "bits",
    [np.ones((32, 3), "u1"), np.ones((31, 4), "u1"), np.ones((32, 4)), np.full((32, 4), 255, "u1")],
)
def test_a_mask_that_does_not_fit_the_input(bits, tmp_path):
    masked = replace(TINY, preprocessing=Preprocessing((32, 32), ignored=np.eye(32, dtype=bool)))
    np.save(array := io.BytesIO(), bits)
    write_edited(tmp_path / "m.hod", as_bytes(masked), "ignored.npy", lambda _: array.getvalue())
    with pytest.raises(HodError, match="damaged"):
        load_model(tmp_path / "m.hod")


def test_non_finite_bank_is_never_written():
    scorer = TINY.fp32.scorer
    scorer = replace(scorer, bank=replace(scorer.bank, tangents=scorer.bank.tangents * np.nan))
    with pytest.raises(ValueError, match="not finite"):
        as_bytes(replace(TINY, variants={"fp32": replace(TINY.fp32, scorer=scorer)}))


def test_pickles_are_not_run(edited, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    array = io.BytesIO()
    np.save(array, np.array([Touch()]))
    for content in (array.getvalue(), pickle.dumps(Touch())):
        with pytest.raises(HodError, match="damaged"):
            load_model(edited("trained_on.npy", lambda _, content=content: content))
    assert not (tmp_path / "ran").exists()


def external_tensor():
    tensor = onnx.TensorProto(name="outside", data_type=onnx.TensorProto.UINT8, dims=[4])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="private.txt")
    return tensor


def constant():
    return helper.make_node("Constant", [], ["c"], value=external_tensor())


def branch():
    graph = helper.make_graph([constant()], "branch", [], [])
    return helper.make_node("If", ["x"], ["y"], then_branch=graph, else_branch=graph)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.graph.initializer.append(external_tensor()),
        lambda model: model.graph.sparse_initializer.add(values=external_tensor()),
        lambda model: model.graph.node.append(constant()),
        lambda model: model.graph.node.append(branch()),
        lambda model: model.functions.add(node=[constant()]),
        lambda model: model.graph.node.add(op_type="EPContext", domain="com.microsoft"),
    ],
)
def test_graph_that_reaches_outside_is_refused(edited, change):
    def changed(content):
        model = onnx.load_from_string(content)
        change(model)
        return model.SerializeToString()

    with pytest.raises(HodError, match=r"external file|not standard ONNX"):
        load_model(edited("fp32/encoder.onnx", changed))


def test_oversized_model_is_refused_unread(tmp_path):
    content = bytearray(FORMAT_1.read_bytes())
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, MAX_UNPACKED_BYTES)
    (tmp_path / "big.hod").write_bytes(content)
    with pytest.raises(HodError, match="limit of 1 GiB"):
        load_model(tmp_path / "big.hod")


def test_unbounded_compression_is_refused(edited):
    with pytest.raises(HodError, match="neither stored nor deflated"):
        load_model(edited(None, None, zipfile.ZIP_BZIP2))
