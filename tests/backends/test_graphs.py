"""The graphs that TensorRT is given, and real engines built from them by TensorRT-RTX."""

import inspect
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hod_edge import HodError
from hod_edge.backends.engines import tensorrt
from hod_edge.backends.engines.cache import CachedEngine
from hod_edge.backends.engines.precisions import engine_graph
from hod_edge.backends.engines.probing import check_probes
from hod_edge.deploy.engine import frame_by_frame
from hod_edge.model.file import load_model
from hod_edge.model.model import PRECISIONS
from hod_edge.model.probes import probe_images
from hod_edge.scoring.outputs import Outputs

onnx = pytest.importorskip("onnx")
from hod_edge.backends.engines.fp16 import to_half  # noqa: E402
from hod_edge.backends.engines.graph import Graph  # noqa: E402
from hod_edge.backends.engines.int8 import Quantiser  # noqa: E402

# All are in the operator table of onnx-tensorrt 10.1, for opsets 9 to 20, so 10.3 has them too.
TENSORRT_10_3 = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Exp", "Log", "Tanh", "Max", "Min", "Neg", "Abs"),
    *("Conv", "Gemm", "MatMul", "Relu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish"),
    *("ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum"),
    *("AveragePool", "GlobalAveragePool", "MaxPool"),
    *("Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Shape", "Slice"),
    *("Squeeze", "Transpose", "Unsqueeze", "QuantizeLinear", "DequantizeLinear"),
}


@pytest.fixture(scope="module")
def model(fitted_path):
    """With every layer that can be in INT8, however much that costs."""
    model = load_model(fitted_path)
    fp32 = model.variants["fp32"]
    quantiser = Quantiser(fp32.graph, probe_images(model.preprocessing.shape))
    int8 = replace(fp32, graph=quantiser.quantised(quantiser.layers))
    return replace(model, variants={"fp32": fp32, "int8": int8})


@pytest.fixture(scope="module")
def graphs(model):
    return {precision: engine_graph(model, precision) for precision in PRECISIONS}


@pytest.fixture
def trt(tmp_path, monkeypatch):
    monkeypatch.setenv("HOD_EDGE_CACHE", str(tmp_path))
    library = pytest.importorskip("tensorrt_rtx")
    monkeypatch.setattr(tensorrt, "library", lambda: library)
    return library


def assert_types(graph, kind, fewest):
    """Of the backbone's layers of this `kind`, and of all that only the patches depend on."""
    of_frame = graph._upstream({"head", "features"})
    names = graph._upstream({"patches"}) - of_frame
    of_patches = [node for node in graph.nodes if node.output[0] in names]
    assert {"Conv", "Pow"} <= {node.op_type for node in of_patches}
    projection = max(n for n, node in enumerate(of_patches) if node.op_type == "Conv")
    assert all(graph.is_float(node.output[0]) for node in of_patches[projection:])
    maps = [n.output[0] for n in graph.nodes if n.op_type == kind and n.output[0] in of_frame]
    maps = [name for name in maps if len(graph.shape(name)) > 2]
    assert len(maps) >= fewest and not any(map(graph.is_float, maps))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_only_what_tensorrt_10_3_reads(graphs, precision):
    onnx.checker.check_model(graphs[precision], full_check=True)
    assert 9 <= onnx.load_from_string(graphs[precision]).opset_import[0].version <= 20
    graph = Graph.parse(graphs[precision])
    assert {node.op_type for node in graph.nodes} <= TENSORRT_10_3
    assert {node.op_type for node in graph.nodes if "images" in node.input} == {"Cast"}
    for node in graph.nodes:
        if node.op_type.endswith("uantizeLinear"):
            step, zero = (graph.constants[name] for name in node.input[1:])
            assert (step > 0).all() and zero.dtype == np.int8 and not zero.any()
        elif node.op_type.startswith("Reduce") or node.op_type == "Slice":
            assert all(name in graph.constants for name in node.input[1:])


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_backbone_is_half_and_both_heads_float32(graphs, precision):
    graph = Graph.parse(graphs[precision])
    assert_types(graph, "Conv", 40)
    vectors = [node.output[0] for node in graph.nodes if len(graph.shape(node.output[0])) == 2]
    assert {"head", "features"} <= set(vectors) and all(map(graph.is_float, vectors))


@pytest.mark.parametrize("cut", [True, False])
def test_a_transformer_is_half_and_its_patch_head_float32(trt, cut):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    from hod_edge.training.backbones import Backbone, TimmStages, last_mean
    from hod_edge.training.encoder import Network, Top
    from hod_edge.training.export import export_graph
    from hod_edge.training.patch_head import PatchHead

    torch.manual_seed(0)
    stages = TimmStages(timm.create_model("test_vit", img_size=(shape := (48, 64)), num_classes=0))
    top = Top(torch.nn.Identity(), torch.nn.Linear(64, 4))
    patch_head = PatchHead(torch.randn(128, 8) / 30, torch.zeros(128), smooth=False)
    network = Network(Backbone("test_vit", stages, shape, cut), last_mean, top, patch_head)
    source = export_graph(network, shape)
    assert_types(Graph.parse(half := to_half(source)), "MatMul", 24)
    ours, exact = (frame_by_frame(graph)(probe_images(shape)) for graph in (half, source))
    assert 0 < np.abs(ours.patches - exact.patches).max() < 0.002
    assert tensorrt.build_engine(half)


def test_the_pooling_is_found_by_what_follows_it():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        encoder (uint8[n, 1, 4, 4] images) => (float[n, 1, 1, 1] head)
        <float[1, 1, 1, 1] w = {0.5}, float huge = {1e6}> {
            pixels = Cast <to = 1> (images)
            scaled = Mul(pixels, w)
            first = Conv(scaled, w)
            squeezed = GlobalAveragePool(first)
            gate = Conv(squeezed, w)
            excited = Mul(first, gate)
            square = Mul(excited, excited)
            lifted = Add(square, huge)
            last = Conv(lifted, w)
            active = Relu(last)
            pooled = GlobalAveragePool(active)
            head = Conv(pooled, w)
        }""")
    graph = Graph.parse(to_half(model.SerializeToString()))
    made = [node.output[0] for node in graph.nodes if node.op_type != "Cast"]
    half = [name.removesuffix("/half") for name in made if not graph.is_float(name)]
    assert half == ["first", "squeezed", "gate", "excited", "last", "active"]


def test_the_layers_of_another_output_stay_float32():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        encoder (uint8[n, 1, 4, 4] images)
            => (float[n, 1, 1, 1] head, float[n, 1, 4, 4] patches, float[n, 1, 4, 4] maps)
        <float[1, 1, 1, 1] w = {0.5}> {
            pixels = Cast <to = 1> (images)
            maps = Conv(pixels, w)
            hidden = Conv(maps, w)
            patches = Conv(hidden, w)
            pooled = GlobalAveragePool(maps)
            head = Conv(pooled, w)
        }""")
    half = to_half(model.SerializeToString())
    onnx.checker.check_model(half, full_check=True)
    graph = Graph.parse(half)
    assert [n.output[0] for n in graph.nodes if not graph.is_float(n.output[0])] == [
        "pixels/half",
        "maps/half",
    ]
    assert graph.outputs == ["head", "patches", "maps"]


def test_probes_pass_fp16_and_catch_faults(model, graphs):
    encode = frame_by_frame(graphs["fp16"])
    assert check_probes(encode, model, "fp16") < 1
    faults = {
        "red for blue": lambda images: encode(images[..., ::-1].copy()),
        "stale output": lambda images: encode(images[:1].repeat(len(images), 0)),
        "no features": lambda images: replace(encode(images), features=0 * encode(images).features),
        "coarse rounding": lambda images: encode(images & 0xF0),
        "overflow": lambda images: Outputs(*(x * np.inf for x in vars(encode(images)).values())),
    }
    for name, faulty in faults.items():
        with pytest.raises(HodError, match="FP16 engine"):
            check_probes(faulty, model, "fp16")
            pytest.fail(f"{name} passed")


def test_probes_catch_faults_in_the_patches_alone(scene_path):
    model = load_model(scene_path)
    assert_types(Graph.parse(graph := engine_graph(model, "fp16")), "Conv", 40)
    assert {node.op_type for node in Graph.parse(graph).nodes} <= TENSORRT_10_3
    outputs = frame_by_frame(graph)(probe_images(model.preprocessing.shape))
    assert check_probes(lambda _: outputs, model, "fp16") < 0.6
    patches, scorer = outputs.patches, model.fp32.scorer.patches
    corner = patches.copy()
    corner[:, 0, 0] = 0
    noise = np.random.default_rng(0).standard_normal(patches.shape, np.float32)
    noise *= 0.08 * model.fp32.threshold / scorer.weight
    faults = {
        "one cell unwritten": corner,
        "a tenth too short": 0.9 * patches,
        "noise of 8% of the threshold": patches + noise,
        "mirrored": patches[:, :, ::-1],
        "channels first": patches.transpose(0, 3, 1, 2).reshape(patches.shape),
    }
    for name, faulty in faults.items():
        with pytest.raises(HodError, match=r"FP16 engine.*(heat|'patches')"):
            check_probes(lambda _, faulty=faulty: replace(outputs, patches=faulty), model, "fp16")
            pytest.fail(f"{name} passed")


def test_real_engines_are_built_and_cached(trt, model):
    sizes = {}
    for precision in PRECISIONS:
        built = CachedEngine(model, precision).build()
        assert CachedEngine(model, precision).file.read() == built
        sizes[precision] = len(built)
    assert 1e6 < sizes["int8"] < sizes["fp32"] and 1e6 < sizes["fp16"] < sizes["fp32"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_mainline_tensorrt_keeps_its_timings(trt, graphs, monkeypatch, tmp_path):
    monkeypatch.setattr(trt, "__name__", "tensorrt")
    monkeypatch.setattr(tensorrt, "target", lambda: "a GPU")
    for _ in range(2):
        assert tensorrt.build_engine(graphs["fp32"])
        assert len(list(tmp_path.glob("*.timings"))) == 1


def test_another_tensorrt_has_other_engines(trt, model, monkeypatch):
    CachedEngine(model, "fp16").file.write(b"engine")
    monkeypatch.setattr(trt, "__version__", "99.0")
    assert CachedEngine(model, "fp16").file.read() is None


def test_rtx_builds_for_capture_and_for_the_gpu_at_hand(trt, graphs, monkeypatch):
    def look(builder, network, config):
        assert config.get_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
        targets = range(config.num_compute_capabilities)
        return repr([config.get_compute_capability(n).name for n in targets]).encode()

    monkeypatch.setattr(trt.Builder, "build_serialized_network", look)
    monkeypatch.setattr(tensorrt, "target", lambda: "a GPU")
    monkeypatch.setattr(tensorrt, "gpu_present", lambda: True)
    assert tensorrt.build_engine(graphs["fp32"]) == b"['CURRENT']"


def test_tensorrts_warnings_are_logged_once_and_not_printed(trt, caplog, capfd):
    for severity, message in [("WARNING", "of another GPU")] * 2 + [("INFO", "a detail")]:
        tensorrt.logger().log(getattr(trt.ILogger, severity), message)
    assert not trt.OnnxParser(
        trt.Builder(tensorrt.logger()).create_network(), tensorrt.logger()
    ).parse(b"no graph")
    assert caplog.messages[0] == "TensorRT: of another GPU" != caplog.messages[1]
    assert "a detail" not in caplog.text
    assert not capfd.readouterr().out


def test_a_graph_that_tensorrt_refuses_is_explained(trt):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        encoder (float[1, 2, 2] images) => (float[1] head) { head = Det(images) }""")
    with pytest.raises(HodError, match=r"(?s)cannot read this backbone.*Det"):
        tensorrt.build_engine(model.SerializeToString())


def test_the_stand_ins_are_faithful(trt, graphs, monkeypatch):
    """Its calls have TensorRT's real signatures, and torch computes what onnxruntime does."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "cuda/stand_ins")
    import stand_in

    for kind in (stand_in.Runtime, stand_in.ICudaEngine, stand_in.IExecutionContext):
        for name in (name for name in vars(kind) if not name.startswith("_")):
            ours, real = getattr(kind, name), getattr(getattr(trt, kind.__name__), name)
            if callable(ours):
                assert all(f"{p}: " in real.__doc__ for p in inspect.signature(ours).parameters)

    torch = pytest.importorskip("torch")
    from torch_encoder import OnnxModule

    image = probe_images(Graph.parse(graphs["fp32"]).shape("images")[1:3])[3:4]
    outputs = OnnxModule(graphs["fp32"], "cpu")(torch.from_numpy(image))
    expected = vars(frame_by_frame(graphs["fp32"])(image))
    assert outputs.keys() == expected.keys()
    for name, ours in outputs.items():
        np.testing.assert_allclose(ours, expected[name], atol=1e-3)
