"""Changes to an FP32 graph that keep its answers, and let more of it be quantised at less harm."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..runtime.graphs import Writer, learnt_layers, rebuilt, without_unused
from .quantising import layers_of

WHOLE_PIXELS = "whole/pixels"


def with_whole_pixels(model: onnx.ModelProto, black: int) -> onnx.ModelProto:
    """For 8-bit images: the first convolution takes over the normalising, and reads whole numbers from `black` up.

    Rounding normalised pixels to 8 bits again would do as much harm as all the rounding after it, and would cut off
    whatever is darker or brighter than the calibration images. Its input is then named `WHOLE_PIXELS`.
    """
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    makers, stem = {node.output[0]: node for node in model.graph.node}, layers_of(model)[0]
    scaling = makers.get(stem.input[0], onnx.NodeProto())
    centring = makers.get(scaling.input[0], onnx.NodeProto()) if scaling.op_type == "Mul" else onnx.NodeProto()
    if stem.op_type != "Conv" or centring.op_type != "Sub" or not {centring.input[1], scaling.input[1]} <= set(stored):
        return model
    mean, scale, filters = (numpy_helper.to_array(stored[node.input[1]]) for node in (centring, scaling, stem))
    attributes = {each.name: helper.get_attribute_value(each) for each in stem.attribute}
    if not mean.shape == scale.shape == (filters.shape[1], 1, 1) or attributes.get("auto_pad", b"NOTSET") != b"NOTSET":
        return model

    op, filters, border = Writer("whole"), filters * scale, mean.round().clip(0, 255)
    bias = numpy_helper.to_array(stored[stem.input[2]]) if any(stem.input[2:]) else np.float32(0)
    top, left, bottom, right = attributes.pop("pads", [0] * 4)
    for node in model.graph.node:
        if node.output[0] != stem.output[0]:
            op.nodes.append(node)
            continue
        # Each band is padded with its mean, which a padding of 0 was.
        padded = op("Pad", op("Sub", centring.input[0], border), np.array([0, 0, top, left, 0, 0, bottom, right]))
        op("Add", padded, border + black)
        op.name_last(WHOLE_PIXELS)
        op("Conv", WHOLE_PIXELS, filters, bias - (filters * (mean + black)).sum(axis=(1, 2, 3)), **attributes)
        op.name_last(stem.output[0])
        op.nodes[-1].name = stem.name
    return rebuilt(model, without_unused(op.nodes, model), op.constants)


def with_flat_products(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[str]]:
    """With a 1 × 1 convolution for each linear layer that is applied at every position, and their outputs.

    ConvNeXt's are such. On a CPU, a convolution has the faster INT8 kernel.
    """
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
        column = op("Transpose", op("Reshape", x, np.array([1, -1, 1, takes])), perm=[0, 3, 1, 2])
        outputs.append(op("Conv", column, matrix.T[..., None, None].copy(), node.input[1]))
        shape = op("Concat", op("Shape", x, end=-1), np.array([gives]), axis=0)
        op("Reshape", op("Transpose", outputs[-1], perm=[0, 2, 3, 1]), shape)
        op.name_last(node.output[0])
    return (rebuilt(model, without_unused(op.nodes, model), op.constants), outputs) if outputs else (model, [])
