"""Real builds with TensorRT-RTX, and the run path on the stand-in for a GPU."""

import gc
import json
import os
import re
import shutil

import numpy as np
import onnx
import pytest
from support import cells, maf, rows, scores

from maf.core.errors import MafError
from maf.core.stored import open_model
from maf.export import exporting
from maf.runtime import engines, graphs, lowering, probes
from maf.runtime.backends import gpu_count
from maf.runtime.backends.with_onnxruntime import session
from maf.serve import Classifier

trt = pytest.importorskip("tensorrt_rtx")
pytestmark = pytest.mark.skipif(gpu_count() > 0, reason="the tests marked gpu use the real one")


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    from stand_in import Gpu

    monkeypatch.setenv("MAF_CACHE", str(tmp_path / "cache"))
    gpu = Gpu(monkeypatch)
    yield gpu
    gc.collect()


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("kind", ["8-bit", "float"])
def test_engine_builds_in_every_precision_and_serves_on_the_stand_in(precision, kind, request, stand_in, tmp_path):
    names = ("model", "tiles") if kind == "8-bit" else ("spectral_model", "spectral_tiles")
    (model, data), engine = map(request.getfixturevalue, names), tmp_path / "model.engine"
    said = maf(
        "export", model, "--to", "tensorrt", "--precision", precision, "--data", data, "--out", engine, "--max-batch", 8
    )
    assert f"tensorrt_rtx {trt.__version__}" in said.stdout and "only the graph was checked" in said.stdout
    assert ("too small to tell" in said.stdout) == (precision != "fp32")
    card = json.loads((tmp_path / "model.engine.json").read_text())
    assert (card["precision"], card["engine"]["version"], card["engine"]["checked"]) == (
        precision,
        trt.__version__,
        False,
    )
    graph = onnx.load_from_string(stand_in.graphs[engine.read_bytes()][0]).graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert bool(zeros) == (precision == "int8") and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)

    served, on_cpu = (
        maf("infer", each, data, "--probabilities", *flags)
        for each, flags in ((engine, ()), (model, ("--device", "cpu")))
    )
    assert f"stand-in GPU), {precision.upper()}" in served.stderr
    assert np.abs(scores(served) - scores(on_cpu)).mean() < {"fp32": 1e-5, "fp16": 1e-3, "int8": 0.02}[precision]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_per_pixel_engine_builds_and_maps_on_the_stand_in(precision, landscape, stand_in, tmp_path):
    flags = "--precision", precision, "--data", landscape.scene, "--max-batch", 4
    maf("export", landscape.model, "--out", tmp_path / "m.engine", *flags)
    assert "stand-in" in maf("infer", tmp_path / "m.engine", landscape.scene, "--map", tmp_path / "a.tif").stderr
    maf("infer", landscape.model, landscape.scene, "--device", "cpu", "--map", tmp_path / "b.tif")
    assert np.mean(cells(tmp_path / "a.tif") == cells(tmp_path / "b.tif")) > 0.99


@pytest.mark.parametrize("can_capture", [True, False])
def test_short_last_batch_keeps_every_row_and_buffers_are_freed(can_capture, model, tiles, stand_in):
    stand_in.can_capture, paths = can_capture, sorted(tiles.glob("val/*/*"))[::2]
    expected = np.array([each.probabilities for each in Classifier(model, device="cpu").predict(paths)])
    classifier = Classifier(model, backend="tensorrt", batch_size=8)
    for count in (1, 8, 17):
        np.testing.assert_allclose(
            [each.probabilities for each in classifier.predict(paths[:count])], expected[:count], atol=1e-4
        )
    assert ("cudaGraphLaunch" in stand_in.calls) == can_capture and len(stand_in.streams) > 1
    del classifier
    gc.collect()
    assert not stand_in.memory


def test_few_images_do_not_pay_for_a_whole_batch_and_compiled_kernels_are_kept(model, stand_in):
    backend = Classifier(model, backend="tensorrt", batch_size=64).backend()
    for count, batches in ((1, [4]), (20, [16, 4]), (60, [64]), (70, [64, 4, 4])):
        stand_in.batches.clear()
        assert len(backend.run(np.zeros((count, 32, 32, 3), np.uint8)).probabilities) == count
        assert stand_in.batches == batches
    assert not stand_in.kernels_read
    Classifier(model, backend="tensorrt", batch_size=64).backend()
    assert stand_in.kernels_read == [b"kernels"]


@pytest.mark.parametrize(("precision", "reads"), [("fp32", "Float"), ("fp16", "Half"), ("int8", "Int8")])
def test_build_log_shows_each_layers_precision_and_maf_in_one_kernel(
    precision, reads, model, tiles, monkeypatch, tmp_path
):
    lines = []

    class Verbose(trt.ILogger):
        def log(self, severity, message):
            lines.extend(message.splitlines())

    monkeypatch.setattr(engines, "logger", lambda _: Verbose())
    maf("export", model, "--out", tmp_path / "m.engine", "--precision", precision, "--data", tiles, "--max-batch", 8)
    kernels = [line for line in lines if line.startswith("Name: ") and "Datatype" in line]
    graph = onnx.load(model)
    for layer in graphs.learnt_layers(graph, ["Conv"]):
        (kernel,) = (
            line for line in kernels if f"[ONNX Layer: {layer.name}]" in line and re.search("correl|Corr", line)
        )
        assert re.search(r"Datatype: (\w+)", kernel)[1] == reads
    for site in lowering.sites_of(graph):
        assert sum(f"[ONNX Layer: maf/{site.name}/" in line for line in kernels) == 1


def test_engine_for_a_turing_gpu_builds_from_an_equal_graph(model, monkeypatch, tmp_path):
    from stand_in import Driver

    Driver(monkeypatch, capability=(7, 5))
    card = open_model(model).card
    assert engines.build_engine(trt, model, card, 2)
    changed = graphs.products_as_convolutions(onnx.load(model))
    assert not {"Gemm", "MatMul"} & {node.op_type for node in changed.graph.node}
    fed = {"pixels": probes.probes(card.inputs)}
    for got, expected in zip(
        *(session(each, 1).run(None, fed) for each in (changed.SerializeToString(), str(model))), strict=True
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("mock", "cause"), [({"cuda": 12040}, "install driver 580"), ({"capability": (6, 1)}, "older than Turing")]
)
def test_auto_says_why_a_gpu_is_passed_over_and_goes_on(mock, cause, model, tiles, monkeypatch, capfd):
    from stand_in import Driver

    Driver(monkeypatch, **mock)
    done = maf("infer", model, tiles / "val")
    assert done.stdout.startswith("path,label") and len(rows(done)) == 40 and not capfd.readouterr().out
    assert done.stderr.count(cause) == 2 and "Running openvino" in done.stderr and "batch-size" not in done.stderr
    report = maf("infer", "--doctor").stdout
    assert "mock GPU" in report and cause in report and "openvino on cpu: works" in report


def test_gpu_form_for_onnx_runtime_has_half_the_nodes_and_the_same_answers(model, tiles, tmp_path):
    maf("export", model, "--out", tmp_path / "half.onnx", "--precision", "fp16", "--data", tiles)
    for stored in map(open_model, (model, tmp_path / "half.onnx")):
        graph, fed = lowering.with_fewest_nodes(stored), {"pixels": probes.probes(stored.card.inputs)}
        fewest = onnx.load_from_string(graph)
        assert sum(map(lowering.in_site, fewest.graph.node)) == 7 * len(lowering.sites_of(fewest))
        got, expected = (session(each, 1).run(None, fed)[0] for each in (graph, str(stored.path)))
        np.testing.assert_allclose(got, expected, atol=1e-3 if stored.card.precision == "fp16" else 1e-5)


def test_cache_is_keyed_by_content_and_a_bad_entry_is_rebuilt(
    model, spectral_model, tiles, spectral_tiles, stand_in, tmp_path
):
    path = shutil.copy(model, tmp_path / "model.onnx")

    def builds(data=tiles / "val"):
        maf("infer", path, data, "--backend", "tensorrt", "--batch-size", 8)
        return stand_in.builds

    assert (builds(), builds()) == (1, 1)
    os.truncate(next((tmp_path / "cache").glob("*.engine")), 1000)
    assert builds() == 2
    stand_in.graphs.clear()  # As another version of TensorRT would, it now refuses the cached plan.
    assert builds() == 3
    shutil.copy(spectral_model, path)
    assert builds(spectral_tiles) == 4


def test_engine_is_checked_at_first_use_and_at_export_where_there_is_a_gpu(
    model, tiles, stand_in, monkeypatch, tmp_path
):
    maf("export", model, "--out", tmp_path / "a.engine", "--max-batch", 8)
    monkeypatch.setattr(exporting, "gpu_count", lambda: 1)
    said = maf(
        "export", model, "--out", tmp_path / "b.engine", "--max-batch", 8, "--precision", "fp16", "--data", tiles
    )
    assert "Parity passed: tensorrt_rtx" in said.stdout and open_model(tmp_path / "b.engine").card.engine["checked"]
    stand_in.distort = lambda probabilities: probabilities[:, ::-1]
    assert "differ" in maf("infer", tmp_path / "a.engine", tiles, status=1).stderr
    maf("export", model, "--out", tmp_path / "c.engine", "--max-batch", 8, status=1)
    assert not list(tmp_path.glob("c.*"))
    stand_in.distort = lambda probabilities: probabilities * np.nan
    assert "not finite" in maf("infer", tmp_path / "a.engine", tiles, status=1).stderr
    os.truncate(tmp_path / "a.engine", 1000)
    assert "cut short" in maf("infer", tmp_path / "a.engine", tiles, status=1).stderr


def test_parser_error_is_the_first_real_cause(model, tmp_path):
    graph = onnx.load(model)
    next(node for node in graph.graph.node if node.op_type == "Exp").op_type = "Mystery"
    onnx.save(graph, tmp_path / "bad.onnx")
    with pytest.raises(MafError, match=r"(?i)cannot parse.*plugin") as raised:
        engines.build_engine(trt, tmp_path / "bad.onnx", open_model(model).card, 2)
    assert "driver" not in str(raised.value)


@pytest.mark.parametrize(
    "flags", [("--backend", "tensorrt"), ("--device", "cuda"), ("--backend", "onnxruntime", "--device", "cuda")]
)
def test_gpu_that_is_asked_for_and_missing_is_an_error(flags, model, tiles):
    result = maf("infer", model, tiles, *flags, status=1)
    assert "no NVIDIA GPU" in result.stderr and "driver 580" in result.stderr and not result.stdout


def test_onnx_runtime_never_falls_back_to_the_cpu_silently(model, tiles, stand_in):
    assert (
        "cannot start CUDA"
        in maf("infer", model, tiles, "--backend", "onnxruntime", "--device", "cuda", status=1).stderr
    )
