"""Small tools for editing ONNX graphs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..core.card import CARD_KEY, Card

OPSET, IR_VERSION = 20, 10  # The newest that all the runtimes take.
_FIXED_FILTERS = "body.fixed."


def classifying(model: onnx.ModelProto) -> set[str]:
    """The tensors that the probabilities depend on. All others measure familiarity, which always stays in FP32."""
    needed = {model.graph.output[0].name}
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
    return needed


def learnt_layers(model: onnx.ModelProto, kinds: Sequence[str]) -> list[onnx.NodeProto]:
    """Its nodes of these kinds, without the blurs and the whitening of a per-pixel model, which need their digits."""
    needed = classifying(model)
    layers = (node for node in model.graph.node if node.op_type in kinds and node.output[0] in needed)
    return [node for node in layers if not node.input[1].startswith(_FIXED_FILTERS)]


class Writer:
    """Collects nodes and constants. Their names start with `prefix`, by which they can be found again."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, value: Any) -> str:
        array = np.asarray(value, None if isinstance(value, np.ndarray | np.generic) else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"{self.prefix}/constant_{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its output. An input that is not a tensor's name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = f"{self.prefix}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def name_last(self, output: str) -> None:
        self.nodes[-1].output[0] = output


def rebuilt(
    model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], constants: Iterable[onnx.TensorProto] = ()
) -> onnx.ModelProto:
    """A copy of `model` with these nodes. `constants` join or replace its own, and unused ones go."""
    used = set(_read_by(nodes))
    known = {tensor.name: tensor for tensor in (*model.graph.initializer, *constants)}
    kept = [tensor for name, tensor in known.items() if name in used]
    graph = helper.make_graph(nodes, "maf-tiles", model.graph.input, model.graph.output, kept)
    opsets = [helper.make_opsetid("", max(each.version for each in model.opset_import if not each.domain))]
    domains = {node.domain for node in nodes}
    opsets += [each for each in model.opset_import if each.domain and each.domain in domains]
    result = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="maf-tiles")
    result.metadata_props.extend(model.metadata_props)
    return result


def without_unused(nodes: Sequence[onnx.NodeProto], model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Those of `nodes` that the outputs of `model` depend on."""
    needed, kept = {output.name for output in model.graph.output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(_read_by([node]))
            kept.append(node)
    return kept[::-1]


def _read_by(nodes: Iterable[onnx.NodeProto]) -> Iterator[str]:
    """Also by the branches of an If, and the body of a Loop."""
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from _read_by(attribute.g.node)


def products_as_convolutions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each product with a matrix of weights, as a 1 × 1 convolution over the last axis."""
    weights, op = {tensor.name: tensor for tensor in model.graph.initializer}, Writer("product")
    for node in model.graph.node:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        is_plain = not attributes.get("transA") and attributes.get("alpha", 1) == attributes.get("beta", 1) == 1
        matrix = weights.get(node.input[1]) if node.op_type in ("Gemm", "MatMul") and is_plain else None
        if matrix is None or len(matrix.dims) != 2:
            op.nodes.append(node)
            continue
        filters = numpy_helper.to_array(matrix) if attributes.get("transB") else numpy_helper.to_array(matrix).T
        gives, takes = filters.shape
        product = op("Conv", op("Reshape", node.input[0], np.array([-1, takes, 1, 1])), filters[..., None, None])
        product = op("Reshape", product, op("Concat", op("Shape", node.input[0], end=-1), np.array([gives]), axis=0))
        if any(node.input[2:]):
            op("Add", product, node.input[2])
        op.name_last(node.output[0])
    return rebuilt(model, op.nodes, op.constants)


def metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def with_card(model: onnx.ModelProto, card: Card) -> bytes:
    helper.set_model_props(model, metadata(model) | {CARD_KEY: card.to_json()})
    return model.SerializeToString()


def exposing(model: onnx.ModelProto, tensors: Iterable[str]) -> bytes:
    """A throwaway graph whose outputs are these inner tensors."""
    copy = rebuilt(model, model.graph.node)
    del copy.graph.output[:]
    copy.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in tensors)
    return copy.SerializeToString()
