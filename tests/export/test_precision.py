import os
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from PIL import Image
from scipy.ndimage import gaussian_filter
from support import cells, empty_graph, maf, process, python, rows, scores, write_tif

from maf.core.stored import open_model
from maf.core.tasks import Outputs
from maf.core.tasks.single_label import SingleLabel
from maf.export import approximation, gate, preparing, quantising, rounding, samples
from maf.export.half import to_half
from maf.export.options import CheckOptions
from maf.models.branches import BRANCHES
from maf.runtime import lowering
from maf.runtime.backends.with_onnxruntime import session
from maf.runtime.graphs import Writer, exposing, rebuilt, with_card
from maf.runtime.probes import probes
from maf.workflows.synthetic import draw_scene

BLEND = lowering.Site("s", "x", "y", tuple(BRANCHES), (1.3, 0.1, 0.3, -0.2, -0.2), 0.01)


def alone(form, site, x):
    """A site's values in one of its forms."""
    op = Writer("site")
    form(op, site)
    op.name_last("y")
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [None])] for name in "xy"]
    graph = rebuilt(empty_graph(*ends), op.nodes, op.constants)
    return session(graph.SerializeToString(), 1).run(None, {"x": x.astype(np.float32)})[0]


@pytest.fixture(scope="module")
def int8(run):
    return maf("export", run, "--precision", "int8", "--out", run.with_name("int8.onnx")), run.with_name("int8.onnx")


def test_maf_is_finite_and_accurate_for_every_half_value():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)].astype(np.float32)
    one = numpy_helper.from_array(np.ones((1, 1), np.float32), "one")
    steps = [
        ("MatMul", ["in", "one"], "x"),
        ("Site", ["x"], "y"),
        ("MatMul", ["y", "one"], "z"),
        ("MatMul", ["z", "one"], "out"),
    ]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 1])] for name in ("in", "out")]
    graph = rebuilt(
        empty_graph(*ends), [helper.make_node(kind, inputs, [output]) for kind, inputs, output in steps], [one]
    )
    lowering.record_sites(graph, [BLEND])
    graph = lowering.lower(graph, {"s": lowering.exact})
    with np.errstate(all="ignore"):  # onnx's own evaluator computes FP16 in NumPy's true half arithmetic.
        true_half = ReferenceEvaluator(to_half(graph)).run(None, {"in": x[:, None]})[0][:, 0]
    np.testing.assert_allclose(true_half, alone(lowering.exact, BLEND, x).clip(-65504, 65504), rtol=1e-3, atol=1e-6)
    emulated = session(to_half(graph, emulate=True).SerializeToString(), 1, optimise=False).run(
        None, {"in": x[:, None]}
    )[0]
    np.testing.assert_allclose(emulated[:, 0], true_half, rtol=1e-3, atol=1e-6)


def test_fp16_is_finite_on_saturated_and_flat_tiles(spectral_model, spectral_tiles, tmp_path):
    maf("export", spectral_model, "--precision", "fp16", "--data", spectral_tiles, "--out", tmp_path / "m.onnx")
    graph = onnx.load(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 0.6 * spectral_model.stat().st_size
    pixels = np.stack([np.full((16, 16, 13), value, np.float32) for value in (65535, 1000)])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(ReferenceEvaluator(graph).run(None, {"pixels": pixels})[0].sum(axis=1), 1, 1e-5)
    tile = write_tif(tmp_path / "full.tif", pixels[0].astype(np.uint16))
    assert "computed in FP32" in maf("infer", tmp_path / "m.onnx", tile, "--skip-checks", "--device", "cpu").stderr


def test_fp16_overflow_that_a_cpu_would_hide_fails_the_gate(model, tiles, tmp_path):
    graph = onnx.load(model)
    first, second = [node for node in graph.graph.node if node.op_type == "Conv"][1:3]
    for tensor in graph.graph.initializer:  # A ReLU lies between the two, so FP32 gives the same answers as before.
        factor = {first.input[1]: 2.0**15, first.input[2]: 2.0**15, second.input[1]: 2.0**-15}.get(tensor.name)
        if factor:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(factor), tensor.name))
    (tmp_path / "big.onnx").write_bytes(with_card(graph, open_model(model).card))
    assert (
        "FP16"
        in maf(
            "export",
            tmp_path / "big.onnx",
            "--precision",
            "fp16",
            "--data",
            tiles,
            "--out",
            tmp_path / "m.onnx",
            status=1,
        ).stderr
    )
    assert os.listdir(tmp_path) == ["big.onnx"]


def test_int8_is_reported_beside_fp32_and_has_no_quantiser_inside_a_maf(int8):
    said, path = int8
    assert all(
        word in said.stdout for word in ("accuracy", "agreement", "size", "images/s", "layers in INT8", "too small")
    )
    graph, card = onnx.load(path), open_model(path).card
    assert (card.precision, card.target, card.checks["gate"]["conclusive"]) == ("int8", "cpu", False)
    inner = {node.output[0] for node in graph.graph.node if lowering.in_site(node)} - {
        site.output for site in lowering.sites_of(graph)
    }
    quantised = {node.input[0] for node in graph.graph.node if node.op_type == "QuantizeLinear"}
    assert quantised and inner and not quantised & inner


def test_int8_does_not_saturate_without_vnni(int8, model, tiles):
    weights = [
        numpy_helper.to_array(each)
        for each in onnx.load(int8[1]).graph.initializer
        if each.data_type == TensorProto.INT8
    ]
    assert 2 * 255 * max(int(np.abs(each).max()) for each in weights) < 2**15
    printed = python(
        process("infer")[2], int8[1], tiles / "val", "--probabilities", env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    )
    got = np.array([line.split(",")[4:] for line in printed.splitlines()[1:]], float)
    assert np.abs(got - scores(maf("infer", model, tiles / "val", "--probabilities"))).mean() < 0.01


def test_calibration_takes_every_class_and_the_gate_sees_other_images_and_no_test(model, tiles, tmp_path, monkeypatch):
    stored = open_model(model)
    monkeypatch.setattr(samples, "_CALIBRATION_IMAGES", 8)
    shutil.copytree(tiles / "train", tmp_path / "train")
    shutil.copytree(tiles / "val", tmp_path / "test")
    calibration, checked = samples.SampleImages(stored, CheckOptions(tmp_path)).calibration_and_gate(True)
    assert np.bincount(calibration.targets).tolist() == [2] * 4
    assert len({image.tobytes() for image in (*calibration.pixels, *checked.pixels)}) == 96 == 8 + len(checked.pixels)


def test_black_calibration_images_fail_the_gate_and_leave_no_model(model, tmp_path):
    (tmp_path / "black").mkdir()
    for number in range(80):
        Image.new("RGB", (32, 32)).save(tmp_path / f"black/{number}.png")
    result = maf(
        "export", model, "--precision", "int8", "--data", tmp_path / "black", "--out", tmp_path / "m.onnx", status=1
    )
    assert "failed the gate" in result.stderr and os.listdir(tmp_path) == ["black"]


def test_too_few_images_are_no_pass_and_a_scene_can_be_the_data(model, tiles, tmp_path):
    (few := tmp_path / "few").mkdir()
    for path in tiles.glob("val/*/*-000[01].png"):
        shutil.copy(path, few)
    arguments = model, "--precision", "int8", "--out", tmp_path / "m.onnx", "--data"
    assert "too few to judge" in maf("export", *arguments, few, status=1).stderr and os.listdir(tmp_path) == ["few"]
    truth = draw_scene(tmp_path / "scene.tif", 0, 16, 16)
    maf("export", *arguments, tmp_path / "scene.tif")
    maf("infer", tmp_path / "m.onnx", tmp_path / "scene.tif", "--map", tmp_path / "map.tif")
    assert np.mean(cells(tmp_path / "map.tif") == truth) > 0.98


@pytest.mark.parametrize("spoilt", [1, 0])
def test_sensitive_layers_return_to_float_in_bounded_rounds(spoilt, model, tiles, tmp_path, monkeypatch):
    grid_for, made = quantising.grid_for, []

    def coarse(values, profile):
        """For the max-pool's input and output, which share one."""
        scale, zero = grid_for(values, profile)
        made.append(scale)
        return (scale * np.float32(1000), zero) if spoilt and len(made) in (2, 3) else (scale, zero)

    monkeypatch.setattr(quantising, "grid_for", coarse)
    if not spoilt:  # A gate that nothing can pass.
        monkeypatch.setattr(gate, "MOST_POINTS_LOST", -1)
    result = maf(
        "export", model, "--precision", "int8", "--data", tiles, "--out", tmp_path / "m.onnx", status=1 - spoilt
    )
    assert result.stderr.count("Returning the most sensitive") == (1 if spoilt == 1 else 5)
    assert (tmp_path / "m.onnx").exists() == (spoilt == 1)
    if spoilt == 1:
        assert "4 of 5 layers" in result.stdout
        assert all(row["label"] in row["path"] for row in rows(maf("infer", tmp_path / "m.onnx", tiles / "val/town")))


@pytest.mark.parametrize("weights", [(0.05, 0.9, 0.02), (0.3, 0.7, -0.2), (0.33, 0.33, 0.33), (-0.3, 1.0, 0.1)])
def test_cheaper_form_is_close_to_the_site(weights):
    site, x = (
        lowering.Site("s", "x", "y", ("sigmoid", "relu", "mish"), weights, 0.01),
        np.random.default_rng(0).normal(0, 1.5, 5000),
    )
    y = alone(lowering.exact, site, x)
    assert np.std(alone(approximation.cheaper(site, x, y).form, site, x) - y) < 0.02 * y.std()


@pytest.mark.parametrize("seed", range(8))
def test_chain_of_operators_is_the_lines_that_were_fitted(seed):
    random = np.random.default_rng(seed)
    site = lowering.Site("s", "x", "y", tuple(BRANCHES), tuple(random.uniform(-0.5, 1, 5).tolist()), 0.01)
    x, far = random.normal(-0.5, 2, 3000), np.linspace(-40, 40, 801)
    for count in (1, 2, 3):
        lines = approximation._fit(x, alone(lowering.exact, site, x).astype(float), count)
        bends = np.maximum(far[:, None] - lines.knots, 0) - np.maximum(lines.knots[-1] - np.array(lines.knots), 0)
        expected = lines.height + lines.slopes[0] * (far - lines.knots[-1]) + bends @ np.diff(lines.slopes)
        np.testing.assert_allclose(alone(lines.form, site, far), expected, atol=1e-3)


def test_8_bit_pixels_enter_unchanged_also_where_calibration_saw_none_like_them(int8):
    graph, pixels = onnx.load(int8[1]), np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)
    first = next(node for node in graph.graph.node if node.op_type == "QuantizeLinear")
    (entered,) = session(exposing(graph, first.output), 1, optimise=False).run(None, {"pixels": pixels})
    np.testing.assert_array_equal(entered[0, :, 3:-3, 3:-3], pixels[0].transpose(2, 0, 1))


@pytest.mark.parametrize("black", [0, -128])
def test_first_layer_that_takes_whole_pixels_gives_the_same_answers(black, model):
    graph, pixels = onnx.load(model), probes(open_model(model).card.inputs)
    forms = graph, preparing.with_whole_pixels(graph, black)
    before, after = (session(each.SerializeToString(), 1).run(None, {"pixels": pixels})[0] for each in forms)
    assert forms[1] is not graph and np.abs(after - before).max() < 0.01


@pytest.mark.parametrize(("groups", "kernel", "stride"), [(1, 3, 1), (1, 1, 2), (4, 3, 2), (16, 5, 1)])
def test_chosen_rounding_beats_the_nearest_on_other_images(groups, kernel, stride):
    random = np.random.default_rng(0)
    smooth = gaussian_filter(random.normal(size=(96, 3, 12, 12)), (0, 0, 2, 2))
    x = (1 + 5 * np.einsum("nkyx,kc->ncyx", smooth, random.normal(size=(3, 16)))).astype(np.float32)
    weights = random.normal(size=(16, 16 // groups, kernel, kernel)).astype(np.float32)

    def layer(values, bias):
        op = Writer("layer")
        op("Conv", "pixels", values, bias, group=groups, strides=[stride] * 2, pads=[kernel // 2] * 4)
        op.name_last("y")
        ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4)] for name in ("pixels", "y")]
        return rebuilt(empty_graph(*ends), op.nodes, op.constants)

    def error(rounded):
        graph = layer((rounded.integers.T * rounded.scales).T - weights, rounded.shift)
        return np.square(session(graph.SerializeToString(), 1).run(None, {"pixels": x[64:]})[0]).mean()

    exact = layer(weights, np.zeros(16, np.float32))
    chosen = rounding.round_layers(exact, exact.graph.node, x[:64], 63, 1)["y"]
    assert np.abs(chosen.integers).max() <= 63 and error(chosen) < error(rounding.to_nearest(weights, 63)) / 2


def test_gate_counts_image_by_image():
    def verdict(lost, gained, labelled=True, count=5000):
        truth = np.zeros(count, int)
        before, after = truth.copy(), truth.copy()
        before[:gained], after[gained : gained + lost] = 1, 1
        return gate.judge(
            SingleLabel(("a", "b")),
            *(Outputs(np.eye(2)[each]) for each in (after, before)),
            truth if labelled else None,
        )

    assert verdict(25, 10).passed and not verdict(26, 10).passed and not verdict(25, 10, labelled=False).passed
    assert verdict(2, 2).conclusive and not verdict(25, 10).conclusive and not verdict(0, 0, count=100).conclusive
    assert verdict(25, 10).interval == pytest.approx((0.07, 0.53), abs=0.01)
