"""Each MAF as standard ONNX operators. The sites are listed in the file, so that other forms can replace them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

import msgspec
import onnx
from onnx import helper

from .graphs import Writer, metadata, rebuilt

SITES_KEY = "maf.sites"
PREFIX = "maf/"
_SATURATED = 20  # Past this, sigmoid and the gate of Mish are 1 in FP32.


@dataclass(frozen=True)
class Site:
    """`input` and `output` name its tensors. `slope` is that of the leaky_relu branch."""

    name: str
    input: str
    output: str
    activations: tuple[str, ...]
    weights: tuple[float, ...]
    slope: float


Form = Callable[[Writer, Site], str]


def exact(op: Writer, site: Site) -> str:
    """The cheapest exact form, for FP32. Nothing in it overflows.

    With a = 1 + eˣ, mish(x) = x·(1 − 2/(a² + 1)) and sigmoid(x) = eˣ/a: one exponential serves both.
    """
    x, w = site.input, {name: weight for name, weight in zip(site.activations, site.weights, strict=True) if weight}
    terms = []
    straight = w.get("relu", 0) + w.get("leaky_relu", 0)
    if "leaky_relu" in w and abs(straight) > 1e-3:
        terms.append((op("LeakyRelu", x, alpha=site.slope * w["leaky_relu"] / straight), straight))
    else:
        terms += [(op("Relu", x), w["relu"])] if "relu" in w else []
        terms += [(op("LeakyRelu", x, alpha=site.slope), w["leaky_relu"])] if "leaky_relu" in w else []
    if "tanh" in w:
        terms.append((op("Tanh", x), w["tanh"]))
    if "mish" in w:
        e = op("Exp", op("Min", x, _SATURATED))
        a = op("Add", e, 1)
        terms.append((op("Mul", x, op("Sub", w["mish"], op("Div", 2 * w["mish"], op("Add", op("Mul", a, a), 1)))), 1))
        terms += [(op("Div", e, a), w["sigmoid"])] if "sigmoid" in w else []
    elif "sigmoid" in w:
        terms.append((op("Sigmoid", x), w["sigmoid"]))
    total = None
    for term, weight in terms or [(x, 0)]:
        term = term if weight == 1 else op("Mul", term, weight)
        total = term if total is None else op("Add", total, term)
    assert total
    return total


def sites_of(model: onnx.ModelProto) -> list[Site]:
    return msgspec.json.decode(metadata(model).get(SITES_KEY, "[]"), type=list[Site])


def record_sites(model: onnx.ModelProto, sites: list[Site]) -> None:
    helper.set_model_props(model, metadata(model) | {SITES_KEY: json.dumps([asdict(site) for site in sites])})


def in_site(node: onnx.NodeProto) -> bool:
    return node.name.startswith(PREFIX)


def lower(model: onnx.ModelProto, forms: Mapping[str, Form]) -> onnx.ModelProto:
    """A copy of `model`, with the sites named in `forms` written anew in those forms."""
    sites = {site.output: site for site in sites_of(model) if site.name in forms}
    replaced = tuple(f"{PREFIX}{site.name}/" for site in sites.values())
    nodes, constants = [], []
    for node in model.graph.node:
        if site := sites.get(node.output[0]):
            op = Writer(PREFIX + site.name)
            forms[site.name](op, site)
            op.name_last(site.output)
            nodes += op.nodes
            constants += op.constants
        elif not node.name.startswith(replaced):
            nodes.append(node)
    return rebuilt(model, nodes, constants)
