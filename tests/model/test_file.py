import io
import json
import pickle
import struct
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from hod_edge.bank.variant import encode_probes
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from hod_edge import Detector, HodError
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.model import file
from hod_edge.model.file import load_model, save_model, write_model

# Written once and never again: a tiny graph, five fitted classes and an added one.
FORMAT_1 = Path(__file__).parents[1] / "released" / "format1.hod"


def as_bytes(model):
    content = io.BytesIO()
    write_model(model, content)
    return content.getvalue()


@pytest.fixture
def edited(tmp_path):
    """The stored model with one member's bytes passed through `change`."""

    def edit(member, change, compression=zipfile.ZIP_DEFLATED):
        path = tmp_path / "edited.hod"
        with zipfile.ZipFile(FORMAT_1) as old, zipfile.ZipFile(path, "w", compression) as new:
            for name in old.namelist():
                new.writestr(name, change(old.read(name)) if name == member else old.read(name))
        return path

    return edit


def manifest_with(**values):
    return "manifest.json", lambda content: json.dumps(json.loads(content) | values)


def test_format_1_still_gives_its_verdicts(known, unknown):
    detector = Detector(FORMAT_1, device="cpu")
    sandal = unknown[0][unknown[1] == "sandal"][-1]
    assert detector.threshold == pytest.approx(0.4231, rel=1e-3)
    assert detector.score([*known[0][:3], sandal]) == pytest.approx(
        [0.09039, 0.16994, 0.23107, 0.15374], rel=1e-3
    )
    variant = detector.model.variants["fp32"]
    probes = encode_probes(CpuEncoder(variant.graph), 32)
    assert probes.features == pytest.approx(variant.probes.features, abs=1e-4)


def test_round_trip(fitted_path, tmp_path):
    save_model(load_model(fitted_path), tmp_path / "again.hod")
    assert as_bytes(load_model(tmp_path / "again.hod")) == as_bytes(load_model(fitted_path))


def test_holds_no_absolute_paths(fitted_path):
    names = load_model(fitted_path).variants["fp32"].bank.names
    assert all(len(Path(name).parts) == 2 for name in names)


_SIZE = FORMAT_1.stat().st_size
_INTACT = as_bytes(load_model(FORMAT_1))


@settings(max_examples=800)
@given(
    place=st.integers(0, _SIZE - 1) | st.integers(_SIZE - 1800, _SIZE - 1),  # the zip's directory
    bit=st.integers(0, 8),
)
def test_damage_is_refused_or_harmless(tmp_path_factory, place, bit):
    content, path = bytearray(FORMAT_1.read_bytes()), tmp_path_factory.getbasetemp() / "damaged"
    if bit == 8:
        del content[place:]
    else:
        content[place] ^= 1 << bit
    path.write_bytes(content)
    try:
        model = load_model(path)
    except HodError:
        return
    assert as_bytes(model) == _INTACT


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


def test_non_finite_bank_is_never_written():
    model = load_model(FORMAT_1)
    variant = model.variants["fp32"]
    bank = replace(variant.bank, head=variant.bank.head * np.nan)
    with pytest.raises(ValueError, match="not finite"):
        as_bytes(replace(model, variants={"fp32": replace(variant, bank=bank)}))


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
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, file.MAX_UNPACKED_BYTES)
    (tmp_path / "big.hod").write_bytes(content)
    with pytest.raises(HodError, match="limit of 1 GiB"):
        load_model(tmp_path / "big.hod")


def test_unbounded_compression_is_refused(edited):
    with pytest.raises(HodError, match="neither stored nor deflated"):
        load_model(edited(None, None, zipfile.ZIP_BZIP2))
