"""Each MAF as standard ONNX operators. The sites are listed in the file, so that other forms can replace them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

import onnx
from onnx import helper

from ..core.records import build
from .graphs import Writer, metadata, rebuilt

SITES_KEY = "maf.sites"
PREFIX = "maf/"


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
    """The cheapest exact form. Nothing in it overflows or cancels.

    With s = sigmoid(x) and t = s·(2 − s), mish(x) = x·t/(2 − t), which spares Mish its exp, log and tanh.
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
    if "sigmoid" in w or "mish" in w:
        s = op("Sigmoid", x)
        terms += [(s, w["sigmoid"])] if "sigmoid" in w else []
        if "mish" in w:
            t = op("Mul", s, op("Sub", 2, s))
            terms.append((op("Mul", x, op("Div", t, op("Sub", 2, t))), w["mish"]))
    total = None
    for term, weight in terms or [(x, 0)]:
        term = term if weight == 1 else op("Mul", term, weight)
        total = term if total is None else op("Add", total, term)
    assert total
    return total


def sites_of(model: onnx.ModelProto) -> list[Site]:
    return [build(Site, entry) for entry in json.loads(metadata(model).get(SITES_KEY, "[]"))]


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
