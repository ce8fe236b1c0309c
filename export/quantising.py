"""The one quantiser: calibration, and Q/DQ around the convolutions, by the profile of a target."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from ..runtime.backends.contract import INPUT
from ..runtime.backends.with_onnxruntime import session
from ..runtime.graphs import Writer, exposing, learnt_layers, rebuilt
from ..runtime.lowering import in_site
from .rounding import Rounded, to_nearest

_VALUES_A_TENSOR = 1 << 16


@dataclass(frozen=True)
class Profile:
    """`symmetric` activations are int8 around 0, and the others uint8. Weights run to ± `largest_weight`."""

    symmetric: bool
    largest_weight: int

    @property
    def least(self) -> int:
        """The lowest integer of an activation."""
        return -128 if self.symmetric else 0

    def zero_point(self, value: int) -> np.integer:
        return np.int8(value) if self.symmetric else np.uint8(value)


# Without VNNI, a CPU adds pairs of uint8 × int8 products in 16 bits, which cannot saturate if weights have 7 bits.
PROFILES = {"cpu": Profile(False, 63), "tensorrt": Profile(True, 127)}


def layers_of(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """What can be quantised: convolutions and hidden linear layers. The head is cheap, and stays in float."""
    weights = {tensor.name for tensor in model.graph.initializer}
    layers = [node for node in learnt_layers(model, ("Conv", "Gemm")) if node.input[1] in weights]
    return [
        node
        for node in layers[:-1]
        if node.op_type == "Conv" or any(a.name == "transB" and a.i for a in node.attribute)
    ]


def tensors_of(model: onnx.ModelProto, layers: Collection[str], profile: Profile) -> dict[str, str]:
    """The tensors to quantise for the layers with these outputs, each with the tensor whose range it takes.

    Besides a layer's input they are what goes into a max-pool before it, and the terms of a residual sum: with
    those, a runtime passes integers from layer to layer. TensorRT fuses a sum only if its main term stays in float.
    """
    makers = {node.output[0]: (place, node) for place, node in enumerate(model.graph.node)}
    tensors = {}
    for node in model.graph.node:
        if node.output[0] in layers:
            tensors[node.input[0]] = node.input[0]
            if node.input[0] in makers and (pool := makers[node.input[0]][1]).op_type == "MaxPool":
                tensors.setdefault(pool.input[0], node.input[0])
        elif node.op_type == "Add" and not in_site(node):
            terms = [name for name in node.input if name in layers]
            tensors |= {name: name for name in terms[1 if profile.symmetric else 0 :]}
    return tensors


def observe(model: onnx.ModelProto, tensors: Iterable[str], pixels: np.ndarray, threads: int) -> dict[str, np.ndarray]:
    """A sample of each tensor's values over these images. Tensors of one shape are sampled at the same places."""
    names = list(dict.fromkeys(tensors))
    running = session(exposing(model, names), threads)
    samples: list[list[np.ndarray]] = [[] for _ in names]
    for number, image in enumerate(pixels):
        places = np.random.default_rng(number).random(max(_VALUES_A_TENSOR // len(pixels), 64))
        for sample, values in zip(samples, running.run(None, {INPUT: image[None]}), strict=True):
            sample.append(values.ravel()[(places * values.size).astype(int)])
    return {name: np.concatenate(sample) for name, sample in zip(names, samples, strict=True)}


def grid_for(values: np.ndarray, profile: Profile) -> tuple[np.float32, np.integer]:
    """The scale and zero point that round these values with the least squared error."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 1e-6)
    least, most = profile.least, profile.least + 255
    grids = []
    for share in np.geomspace(0.3, 1.3, 16):  # Beyond 1, since a sample misses the largest values.
        scale = share * max(-low, high) / 127 if profile.symmetric else (share * high - low) / 255
        grids.append((scale, 0 if profile.symmetric else round(-low / scale)))

    def error(grid: tuple[float, int]) -> float:
        scale, zero = np.float32(grid[0]), grid[1]
        return float(np.square(np.rint(values / scale).clip(least - zero, most - zero) * scale - values).sum())

    scale, zero = min(grids, key=error)
    return np.float32(scale), profile.zero_point(zero)


def quantise(
    model: onnx.ModelProto,
    layers: Collection[str],
    grids: dict[str, tuple[np.float32, np.integer]],
    profile: Profile,
    chosen: Mapping[str, Rounded],
) -> onnx.ModelProto:
    """Every reader of a quantised tensor gets its one rounded copy. None of them lies inside a MAF.

    A layer's weights are those `chosen` for its output, or else the nearest.
    """
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    tensors, op, rounded = tensors_of(model, layers, profile), Writer("int8"), {}
    for original in model.graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        node.input[:] = [rounded.get(name, name) for name in original.input]
        if node.output[0] in layers:
            values = numpy_helper.to_array(weights[node.input[1]])
            integers, scales, shift = chosen.get(node.output[0]) or to_nearest(values, profile.largest_weight)
            node.input[1] = op("DequantizeLinear", integers, scales, np.zeros(len(values), np.int8), axis=0)
            bias = next((numpy_helper.to_array(weights[name]) for name in node.input[2:] if name in weights), None)
            if bias is not None or not any(node.input[2:]):
                node.input[2:] = [op.constant(shift if bias is None else bias + shift)]
        op.nodes.append(node)
        for name in filter(tensors.__contains__, node.output):
            grid = [op.constant(value) for value in grids[tensors[name]]]
            rounded[name] = op("DequantizeLinear", op("QuantizeLinear", name, *grid), *grid)
    return rebuilt(model, op.nodes, op.constants)
