"""Changes to an FP32 graph that keep its answers, and let more of it be quantised at less harm."""

import numpy as np
import onnx
from onnx import numpy_helper

from ..runtime.graphs import Writer, learnt_layers, rebuilt, without_unused
from .quantising import layers_of


def with_whole_pixels(model: onnx.ModelProto) -> onnx.ModelProto:
    """For 8-bit images: the first convolution takes over the scaling, so that its input is whole numbers.

    Rounding normalised pixels to 8 bits a second time would do about as much harm as all the rounding after it.
    """
    stored, makers = {each.name: each for each in model.graph.initializer}, {n.output[0]: n for n in model.graph.node}
    stem = layers_of(model)[0]
    scaling = makers.get(stem.input[0], onnx.NodeProto())
    centring = makers.get(scaling.input[0], onnx.NodeProto()) if scaling.op_type == "Mul" else onnx.NodeProto()
    if stem.op_type != "Conv" or centring.op_type != "Sub" or not {centring.input[1], scaling.input[1]} <= set(stored):
        return model
    mean, scale, filters = (numpy_helper.to_array(stored[node.input[1]]) for node in (centring, scaling, stem))
    if not mean.shape == scale.shape == (filters.shape[1], 1, 1):
        return model
    op, filters = Writer("whole"), filters * scale
    bias = numpy_helper.to_array(stored[stem.input[2]]) if any(stem.input[2:]) else np.float32(0)
    bias = bias + (filters * (mean.round() - mean)).sum(axis=(1, 2, 3))
    for node in model.graph.node:
        if node.output[0] == stem.output[0]:
            op("Conv", op("Sub", centring.input[0], mean.round()), filters, bias)
            op.nodes[-1].attribute.extend(stem.attribute)
            op.name_last(stem.output[0])
        else:
            op.nodes.append(node)
    return rebuilt(model, without_unused(op.nodes, model), op.constants)


def with_flat_products(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[str]]:
    """With a Gemm for each linear layer that is applied at every position, as in ConvNeXt; and their outputs."""
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    products = {
        node.output[0]: node
        for node in learnt_layers(model, ("MatMul",))
        if node.input[1] in stored and len(stored[node.input[1]].dims) == 2
    }
    op, outputs = Writer("flat"), []
    for node in model.graph.node:
        product = products.get(node.input[0]) if node.op_type == "Add" and node.input[1] in stored else None
        if product is None or stored[node.input[1]].dims != stored[product.input[1]].dims[1:]:
            op.nodes.append(node)
            continue
        x, matrix = product.input[0], numpy_helper.to_array(stored[product.input[1]])
        takes, gives = matrix.shape
        outputs.append(op("Gemm", op("Reshape", x, np.array([-1, takes])), matrix.T.copy(), node.input[1], transB=1))
        op("Reshape", outputs[-1], op("Concat", op("Shape", x, end=-1), np.array([gives]), axis=0))
        op.name_last(node.output[0])
    return (rebuilt(model, without_unused(op.nodes, model), op.constants), outputs) if outputs else (model, [])
