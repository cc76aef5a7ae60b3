"""Exported graphs in other people's runtimes: TensorRT, and onnxruntime from C++."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hod_edge.backends.engines.tensorrt import logger
from hod_edge.model.file import load_model, save_model

onnx = pytest.importorskip("onnx")

ROOT = Path(__file__).parents[2]
HOD = ROOT / "tests/released/format1-hod.hod"
TAUGHT = ROOT / "tests/released/format1-taught.hod"
ONNXRUNTIME = Path(sys.prefix) / "onnxruntime-cpp"

# All are in the operator table of onnx-tensorrt 10.0, so 10.3 has them too.
AROUND_THE_ENCODER = {
    *("Add", "Sub", "Mul", "Div", "Min", "Floor", "Round", "Relu", "Sqrt", "MatMul", "Gemm"),
    *("Tanh", "Cosh", "Asinh", "ReduceMean", "ReduceMin", "ReduceSum", "TopK"),
    *("And", "Not", "Equal", "LessOrEqual", "Where", "Cast", "Identity"),
    *("Concat", "Gather", "GatherElements", "Pad", "Reshape", "Transpose", "Unsqueeze"),
}


@pytest.fixture(scope="module")
def far_out(tmp_path_factory):
    """A model of the hod method, with its bank as far out as the paper preset allows."""
    model, path = load_model(HOD), tmp_path_factory.mktemp("far") / "far.hod"
    longest = np.linalg.norm(model.fp32.scorer.bank.tangents, axis=1).max()
    scorer = replace(model.fp32.scorer, curvature=float(8 / longest) ** 2)
    save_model(replace(model, variants={"fp32": replace(model.fp32, scorer=scorer)}), path)
    return path


@pytest.fixture(params=["classes", "patches", "taught", "far out"])
def graph(request, exported, fitted_path, scene_path, far_out):
    arguments = {
        "classes": (fitted_path,),
        "patches": (scene_path, 256, 192),
        "taught": (TAUGHT, 28, 28),
        "far out": (far_out,),
    }
    return exported(*arguments[request.param]).read_bytes()


def test_only_what_tensorrt_10_3_reads(graph):
    onnx.checker.check_model(graph, full_check=True)
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    nodes = [node for node in model.graph.node if not node.output[0].startswith("encoder/")]
    assert {node.op_type for node in nodes} <= AROUND_THE_ENCODER
    assert [node.op_type for node in model.graph.node if "images" in node.input] == ["Cast"]
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    types = {value.type.tensor_type.elem_type for value in model.graph.value_info}
    types |= {tensor.data_type for tensor in constants.values()}
    assert not types & {onnx.TensorProto.DOUBLE, onnx.TensorProto.UINT8}
    for node in nodes:
        if node.op_type == "TopK":
            assert onnx.numpy_helper.to_array(constants[node.input[1]]) <= 3840


def test_tensorrt_rtx_builds_it_for_batches(graph):
    trt = pytest.importorskip("tensorrt_rtx")
    builder = trt.Builder(logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger())
    assert parser.parse(graph), parser.get_error(0)
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    profile.set_shape("images", *((n, *network.get_input(0).shape[1:]) for n in (1, 1, 8)))
    config.add_optimization_profile(profile)
    assert builder.build_serialized_network(network, config).nbytes > len(graph) / 2


@pytest.mark.skipif(not ONNXRUNTIME.exists(), reason="needs .ci/onnxruntime-cpp")
def test_the_cpp_example(exported, fitted_path, detector, known, unknown, tmp_path):
    configure = ["-S", ROOT / "examples/cpp", f"-DCMAKE_PREFIX_PATH={ONNXRUNTIME}", "-B"]
    for arguments in (configure, ["--build"]):
        subprocess.run(["cmake", *arguments, tmp_path], check=True)
    frames = np.concatenate([known[0][:10], unknown[0][:10]])[..., None].repeat(3, 3)
    command = [tmp_path / "verdicts", exported(fitted_path, 28, 28)]
    done = subprocess.run(command, input=frames.tobytes(), capture_output=True, check=True)

    lines = list(map(json.loads, done.stdout.splitlines()))
    assert {line["is_ood"] for line in lines} == {False, True}
    for line, verdict in zip(lines, map(detector.predict, frames), strict=True):
        score = pytest.approx(verdict.score, abs=0.01 * verdict.threshold)
        assert line == {"score": score, "is_ood": verdict.is_ood, "label": verdict.label}
    short = subprocess.run(command, input=bytes(100), capture_output=True)
    assert short.returncode == 1 and b"short" in short.stderr
