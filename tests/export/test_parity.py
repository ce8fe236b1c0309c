import os
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import ROOT, maf

from maf.core.stored import open_model
from maf.export import tracing
from maf.runtime import lowering


def test_export_is_one_standard_file_with_its_card(model, run):
    graph = onnx.load(model)
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""} and not graph.functions
    assert [
        dimension.dim_param or dimension.dim_value for dimension in graph.graph.input[0].type.tensor_type.shape.dim
    ] == ["batch", 32, 32, 3]
    assert sum(node.op_type == "Exp" for node in graph.graph.node) == 2
    card = open_model(model).card
    assert replace(card, checks={}) == open_model(run).card
    assert {"openvino", "onnxruntime", "torch"} <= {backend.split()[0] for backend in card.checks["parity"]}
    assert os.fsencode(ROOT) not in model.read_bytes() and b"site-packages" not in model.read_bytes()


def damaged(graph, place):
    name = [node for node in graph.graph.node if node.op_type == "Conv"][place].input[1]
    tensor = next(tensor for tensor in graph.graph.initializer if tensor.name == name)
    values = numpy_helper.to_array(tensor).copy()
    values[:4] += np.float32(0.05)
    tensor.CopyFrom(numpy_helper.from_array(values, name))
    return graph


def test_dropped_branch_fails_names_its_site_and_leaves_no_model(run, tmp_path, monkeypatch):
    exact = lowering.exact
    monkeypatch.setattr(
        lowering,
        "exact",
        lambda op, site: exact(op, replace(site, weights=(*site.weights[:2], 0)) if "layer1_1" in site.name else site),
    )
    assert (
        "first MAF site that diverges is layer1_1_relu_1"
        in maf("export", run, "--out", tmp_path / "m.onnx", status=1).stderr
    )
    assert not os.listdir(tmp_path)


def test_damaged_weight_fails_and_keeps_the_old_model(run, model, tmp_path, monkeypatch):
    monkeypatch.setattr(tracing, "to_onnx", lambda *_: damaged(onnx.load(model), 1))
    (tmp_path / "m.onnx").write_text("old")
    assert "layer1_0_relu_1" in maf("export", run, "--out", tmp_path / "m.onnx", "--overwrite", status=1).stderr
    assert (tmp_path / "m.onnx").read_text() == "old"


@pytest.mark.parametrize("given", ["alone", "data", "run"])
def test_check_repeats_parity_for_an_existing_model(given, run, model, tiles, tmp_path):
    more = {"alone": (), "data": ("--data", tiles), "run": (run,)}[given]
    assert maf("export", "--check", model, *more).stdout.count("Parity passed") >= 2
    onnx.save(damaged(onnx.load(model), 3), tmp_path / "m.onnx")
    message = maf("export", "--check", tmp_path / "m.onnx", *more, status=1).stderr
    assert "Parity failed" in message and ("layer1_1_relu_1" in message) == (given == "run")
