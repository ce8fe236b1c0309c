"""FP16 written into the graph. Normalisation, the inside of each MAF, and all from the last layer on stay in FP32."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from ..core.errors import MafError
from ..runtime.graphs import Writer, classifying, learnt_layers, rebuilt
from ..runtime.lowering import in_site, sites_of

LARGEST = float(np.finfo(np.float16).max)
_LAYERS = ("Conv", "Gemm", "MatMul")
_WANT_FP32 = ("Cast", "Resize", "Softmax")


def to_half(model: onnx.ModelProto, emulate: bool = False) -> onnx.ModelProto:
    """With `emulate`, an FP32 graph that rounds and overflows wherever the FP16 one does.

    CPU runtimes compute an FP16 graph in FP32 from end to end, which would hide both.
    """
    inferred = onnx.shape_inference.infer_shapes(model).graph
    weights = {tensor.name: tensor for tensor in model.graph.initializer if tensor.data_type == TensorProto.FLOAT}
    floats = {
        info.name
        for info in (*inferred.input, *inferred.value_info)
        if info.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    learnt = {node.output[0] for node in learnt_layers(model, _LAYERS)}
    layers = [place for place, node in enumerate(model.graph.node) if node.output[0] in learnt]
    site_outputs = {site.output for site in sites_of(model)}
    needed = classifying(model)
    op, halves, converted = Writer("half"), set(), {}

    def rounded(name: str) -> str:
        # Veltkamp's split keeps 11 bits, and FP32 overflows at 2¹¹² times the limit of FP16.
        scaled = op("Mul", name, 2.0**13 + 1)
        return op("Mul", op("Mul", op("Sub", scaled, op("Sub", scaled, name)), 2.0**112), 2.0**-112)

    def as_type(name: str, half: bool) -> str:
        if (name not in floats and name not in weights) or (name in halves) == half:
            return name
        if name not in converted:
            if name in weights:
                values = numpy_helper.to_array(weights[name])
                if np.abs(values).max(initial=0) > LARGEST:
                    raise MafError(f"The weights {name} are too large for FP16. Export with --precision fp32.")
                converted[name] = op.constant(values.astype(np.float16).astype(np.float32 if emulate else np.float16))
            elif half:  # A blend's weights may sum to more than 1, and take a finite input past the limit.
                finite = op("Clip", name, -LARGEST, LARGEST) if name in site_outputs else name
                converted[name] = rounded(finite) if emulate else op("Cast", finite, to=TensorProto.FLOAT16)
            else:
                converted[name] = name if emulate else op("Cast", name, to=TensorProto.FLOAT)
        return converted[name]

    for place, original in enumerate(model.graph.node):
        is_inner = layers[0] <= place < layers[-1] and original.output[0] in needed
        half = is_inner and not in_site(original) and original.op_type not in _WANT_FP32
        node = onnx.NodeProto()
        node.CopyFrom(original)
        node.input[:] = [as_type(name, half) for name in original.input]
        op.nodes.append(node)
        if half and any(name in floats or name in weights for name in original.input):
            halves.update(floats.intersection(node.output))
            if emulate and (output := node.output[0]) in floats:
                node.output[0] = f"{output}/unrounded"
                rounded(node.output[0])
                op.name_last(output)
    return rebuilt(model, op.nodes, op.constants)
