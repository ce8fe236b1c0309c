"""Each MAF as standard ONNX operators. The sites are listed in the file, so that other forms can replace them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace

import msgspec
import onnx
from onnx import helper

from ..core.stored import StoredModel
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

    @property
    def blend(self) -> dict[str, float]:
        """The weight of each branch that has one."""
        return {name: weight for name, weight in zip(self.activations, self.weights, strict=True) if weight}


Form = Callable[[Writer, Site], str]


def exact(op: Writer, site: Site) -> str:
    """The cheapest exact form, for FP32. Nothing in it overflows.

    With a = 1 + eˣ, mish(x) = x·(1 − 2/(a² + 1)) and sigmoid(x) = eˣ/a: one exponential serves both.
    """
    x, w, terms = site.input, site.blend, _straight_terms(op, site)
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


def fewest_nodes(op: Writer, site: Site) -> str:
    """The exact form for a runtime that fuses nothing, where each node is one more pass over memory."""
    curved = [(op(name.title(), site.input), weight) for name, weight in site.blend.items() if "relu" not in name]
    terms = _straight_terms(op, site) + curved or [(site.input, 0)]
    scaled = [term if weight == 1 else op("Mul", term, weight) for term, weight in terms]
    return op("Sum", *scaled) if len(scaled) > 1 else scaled[0]


def _straight_terms(op: Writer, site: Site) -> list[tuple[str, float]]:
    """The two kinds of ReLU, each with its weight: as one, unless their weights cancel."""
    x, w = site.input, site.blend
    straight = w.get("relu", 0) + w.get("leaky_relu", 0)
    if "leaky_relu" in w and abs(straight) > 1e-3:
        return [(op("LeakyRelu", x, alpha=site.slope * w["leaky_relu"] / straight), straight)]
    terms = [(op("Relu", x), w["relu"])] if "relu" in w else []
    return terms + ([(op("LeakyRelu", x, alpha=site.slope), w["leaky_relu"])] if "leaky_relu" in w else [])


def with_fewest_nodes(stored: StoredModel) -> bytes:
    """An ONNX file's graph, for such a runtime. The sites of an INT8 graph for CPUs are approximate, and stay."""
    model = onnx.load(stored.path, load_external_data=False)
    sites = [] if stored.card.target == "cpu" else sites_of(model)
    return lower(model, {site.name: fewest_nodes for site in sites}).SerializeToString()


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
            # In FP16 and INT8, a cast or a rounding stands between the site and the input that it has on record.
            first = next((each for each in model.graph.node if each.name.startswith(f"{op.prefix}/")), node)
            forms[site.name](op, replace(site, input=first.input[0]))
            op.name_last(site.output)
            nodes += op.nodes
            constants += op.constants
        elif not node.name.startswith(replaced):
            nodes.append(node)
    return rebuilt(model, nodes, constants)
