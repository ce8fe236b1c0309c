import itertools
import os
import shutil

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper
from support import empty_graph, python

from maf.models import MAF
from maf.models.branches import BRANCHES, LEAKY_SLOPE, plain
from maf.runtime.backends.with_onnxruntime import session
from maf.runtime.graphs import Writer, rebuilt
from maf.runtime.lowering import Site, exact

SUBSETS = [names for size in range(1, 6) for names in itertools.combinations(BRANCHES, size)]
EXTREMES = [0, 1e-30, 1e-4, 11.1, 17, 88.8, 104, 65504, 1e10, 1e30]
X = torch.tensor([*EXTREMES, *(-value for value in EXTREMES), *np.linspace(-12, 12, 97)], dtype=torch.float32)


def blend(names):
    site = MAF(names)
    site.weights.data = torch.randn(len(names), generator=torch.Generator().manual_seed(len("".join(names))))
    return site


@pytest.mark.parametrize("names", SUBSETS, ids="+".join)
def test_every_form_equals_the_plain_formula_on_extreme_inputs(names):
    import openvino

    site = blend(names)
    op = Writer("site")
    exact(op, Site("site", "x", "y", names, tuple(site.weights.tolist()), LEAKY_SLOPE))
    op.name_last("y")
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [len(X)])] for name in "xy"]
    graph = rebuilt(empty_graph(*ends), op.nodes, op.constants).SerializeToString()
    core = openvino.Core()
    forms = (
        site(X).detach(),
        session(graph, 1).run(None, {"x": X.numpy()})[0],
        core.compile_model(core.read_model(graph), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(X.numpy())[0],
    )
    for got in forms:
        np.testing.assert_allclose(got, plain(X.double(), site.weights.double(), names).detach(), rtol=2e-5, atol=1e-5)


@pytest.mark.parametrize("names", SUBSETS, ids="+".join)
def test_gradients_equal_those_of_the_plain_formula_in_float64(names):
    site, generator = blend(names).double(), torch.Generator().manual_seed(0)
    x = torch.cat([4 * torch.randn(100, generator=generator), torch.tensor([-700.0, -40, 40, 700])]).double()
    upstream = torch.randn(len(x), generator=generator).double()
    leaves = x.requires_grad_(), site.weights
    expected = torch.autograd.grad(plain(x, site.weights, names), leaves, upstream)
    torch.testing.assert_close(torch.autograd.grad(site(x), leaves, upstream), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_large_tensors_in_any_layout_keep_only_their_input(layout):
    torch.manual_seed(0)
    site, x, saved = blend(("sigmoid", "relu", "mish")), torch.randn(3, 40, 50, 51).to(memory_format=layout), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
        y = site(x.requires_grad_())
    assert sorted(saved) == [3, x.numel()]
    expected, upstream = plain(x, site.weights, site.activations), torch.randn(x.shape)
    torch.testing.assert_close(y, expected)
    gradients = (torch.autograd.grad(each, (x, site.weights), upstream) for each in (y.mul_(1), expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_blend_starts_as_the_activation_or_uniform():
    assert MAF("sigmoid, ReLU,mish").weights.tolist() == [0, 1, 0]
    assert MAF(["tanh", "mish"]).weights.tolist() == [0.5, 0.5]


def test_fused_kernel_equals_the_plain_formula_and_needs_no_compiler_to_exist():
    code = """
import torch
from maf.models import MAF, branches, kernels
site, x = MAF("relu,leaky_relu,sigmoid,tanh,mish", None), torch.linspace(-20, 30, 39_999, requires_grad=True)
site.fuse = True
site(x[:99]).sum().backward()
forms = site(x), branches.plain(x, site.weights, site.activations)
results = [(y, *torch.autograd.grad(y.sum(), (x, site.weights))) for y in forms]
torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)
print(kernels.can_fuse(x.device))
"""
    assert python(code, env=os.environ | {"CXX": "no-such-compiler"}).strip() == "False"
    assert python(code).strip() == str(bool(shutil.which("g++")))
