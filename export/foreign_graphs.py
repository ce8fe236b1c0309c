"""An ONNX classifier that was made elsewhere, wrapped so that it takes pixels and gives probabilities."""

import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.compose
import onnx.inliner
import onnx.version_converter
from onnx import TensorProto, helper, numpy_helper

from ..core.card import PROBABILITIES, Card, Inputs
from ..core.errors import MafError, UsageError, first_line
from ..runtime import probes
from ..runtime.backends.contract import INPUT
from ..runtime.backends.with_onnxruntime import session
from ..runtime.graphs import OPSET, Writer, rebuilt

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_ITS_OWN = "source/"


class ForeignGraph:
    """`bands` is how many the user has described, if any. `size` is None where the file leaves it free."""

    def __init__(self, path: Path, bands: int | None, threads: int) -> None:
        self._path, self._threads = path, threads
        try:
            self._model = onnx.load(path)
            self._session = session(self._model.SerializeToString(), threads, optimise=False)
        except Exception as error:  # The errors of protobuf, onnx and its runtime share no class.
            raise MafError(f"{path} cannot be run: {first_line(error)}. Copy or export it again.") from error
        weights = {tensor.name for tensor in self._model.graph.initializer}
        inputs = [each for each in self._model.graph.input if each.name not in weights]
        shape = _shape(inputs[0]) if len(inputs) == 1 else []
        if len(shape) != 4:
            has = ", ".join(f"{each.name} {_shape(each)}" for each in inputs)
            raise MafError(f"{path} takes {has}. An image classifier takes one batch of images, with four axes.")
        self._input, self._batch, self._type = inputs[0].name, shape[0], inputs[0].type.tensor_type.elem_type
        self._bands_first, self.bands, self.size = self._layout(shape[1:], bands)
        self.takes_stored_values = self._type not in _FLOATS

    def _layout(self, shape: list[int | None], bands: int | None) -> tuple[bool, int, int | None]:
        first, _, last = shape
        bands = bands or min(filter(None, (first, last)), default=None)
        if bands is None or bands not in (first, last):
            raise UsageError(f"{self._path} takes images of {shape}. Give --mean and --std one number for each band.")
        bands_first = first == bands
        rows, columns = shape[1:] if bands_first else shape[:2]
        if rows and columns and rows != columns:
            raise MafError(f"{self._path} takes {rows} × {columns} pixels. Export it for a square, or a free size.")
        return bands_first, bands, rows or columns

    def wrapped(self, card: Card, mean: np.ndarray, std: np.ndarray) -> onnx.ModelProto:
        """`mean` and `std` are in stored values. It also settles what `probabilities` gives."""
        self._mean, self._std = mean, std
        self._output, self._gives_logits = self._scores_among_outputs(card)
        inner = onnx.compose.add_prefix(self._simplified(card.inputs), _ITS_OWN)
        op = Writer("wrap")
        x = op("Cast", INPUT, to=TensorProto.FLOAT)
        x = op("Transpose", x, perm=[0, 3, 1, 2]) if self._bands_first else x
        by_band = (-1, 1, 1) if self._bands_first else (-1,)
        op("Cast", op("Mul", op("Sub", x, mean.reshape(by_band)), (1 / std).reshape(by_band)), to=self._type)
        op.name_last(_ITS_OWN + self._input)
        op.nodes += inner.graph.node
        scores = op("Flatten", op("Cast", _ITS_OWN + self._output, to=TensorProto.FLOAT))
        op("Softmax" if self._gives_logits else "Identity", scores)
        op.name_last(PROBABILITIES)
        pixel_type = helper.np_dtype_to_tensor_dtype(np.dtype(card.inputs.dtype))
        del inner.graph.input[:], inner.graph.output[:], inner.metadata_props[:]
        inner.graph.input.append(helper.make_tensor_value_info(INPUT, pixel_type, ["batch", *card.inputs.shape]))
        answers = helper.make_tensor_value_info(PROBABILITIES, TensorProto.FLOAT, ["batch", len(card.classes)])
        inner.graph.output.append(answers)
        for node in op.nodes:  # An exporter's stack traces, with the paths of its machine.
            node.ClearField("metadata_props")
            node.ClearField("doc_string")
        return rebuilt(inner, op.nodes, op.constants)

    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """By the file as it came, with NumPy around it."""
        scores = self._run(pixels, self._output).reshape(len(pixels), -1).astype(np.float64)
        if not self._gives_logits:
            return scores
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    def _run(self, pixels: np.ndarray, output: str) -> np.ndarray:
        x = ((pixels - self._mean) / self._std).astype(helper.tensor_dtype_to_np_dtype(self._type))
        batch, parts = self._batch or 1, []
        for start in range(0, len(x), batch):
            filled = np.resize(x[start : start + batch], (batch, *x.shape[1:]))
            try:
                fed = {self._input: filled.transpose(0, 3, 1, 2) if self._bands_first else filled}
                parts.append(np.reshape(self._session.run([output], fed)[0], (batch, -1)))
            except Exception as error:
                raise MafError(
                    f"{self._path} fails on {x.shape[1:]}: {first_line(error)}. Check --image-size."
                ) from error
        return np.concatenate(parts)[: len(x)]

    def _scores_among_outputs(self, card: Card) -> tuple[str, bool]:
        """The name of the first with a score for each class, and whether those are logits."""
        pixels, count = probes.probes(card.inputs), len(card.classes)
        floats = [each.name for each in self._model.graph.output if each.type.tensor_type.elem_type in _FLOATS]
        given = {name: self._run(pixels, name) for name in floats}
        name = next((name for name, scores in given.items() if scores.shape[1] == count), None)
        if name is None:
            widths = " and ".join(f"{scores.shape[1]:,}" for scores in given.values()) or "no"
            raise MafError(f"{self._path} gives {widths} scores an image, and --classes names {count:,}. Correct it.")
        scores = given[name]
        if scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=0.01):
            return name, False
        if any(node.op_type == "Sigmoid" and name in node.output for node in self._model.graph.node):
            raise MafError(
                f"{self._path} ends in a sigmoid, so its classes do not exclude each other. Give its logits."
            )
        return name, True

    def _simplified(self, inputs: Inputs) -> onnx.ModelProto:
        """With any batch, and with BatchNorm and constants folded, as the quantiser needs it."""
        model = onnx.inliner.inline_local_functions(self._model)
        if next(each.version for each in model.opset_import if not each.domain) < OPSET:
            try:
                model = onnx.version_converter.convert_version(model, OPSET)
            except (RuntimeError, onnx.version_converter.ConvertError) as error:
                raise MafError(f"{self._path} is too old: {first_line(error)}. Export it at opset 20.") from error
        model.ir_version = max(model.ir_version, 4)  # Before it, every weight was an input too.
        size, bands = inputs.size, len(inputs.bands)
        image = [bands, size, size] if self._bands_first else [size, size, bands]
        kept = [each for each in model.graph.output if each.name == self._output]
        del model.graph.input[:], model.graph.output[:], model.graph.value_info[:]
        model.graph.input.append(
            helper.make_tensor_value_info(self._input, self._type, [self._batch or "batch", *image])
        )
        model.graph.output.extend(kept)
        with tempfile.TemporaryDirectory() as folder:
            session(model.SerializeToString(), self._threads, simplified_to=Path(folder, "model.onnx"))
            model = onnx.load(Path(folder, "model.onnx"))
        if self._batch:
            _free_batch(model, self._batch)
        return model


def _shape(info: onnx.ValueInfoProto) -> list[Any]:
    return [size.dim_value if size.dim_value > 0 else None for size in info.type.tensor_type.shape.dim]


def _shapes(model: onnx.ModelProto) -> dict[str, list[Any]]:
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    return {info.name: _shape(info) for info in (*graph.value_info, *graph.output)}


def _free_batch(model: onnx.ModelProto, batch: int) -> None:
    """An exporter writes a fixed batch into each Reshape. Where it lies anywhere else too, parity will tell."""
    shapes, constants = _shapes(model), {each.name: each for each in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Gather" and node.input[1] in constants:  # torch writes some reshapes as one.
            places = numpy_helper.to_array(constants[node.input[1]]).ravel()
            if shapes.get(node.input[0]) == [places.size] and (places == np.arange(places.size)).all():
                node.op_type = "Reshape"
                del node.attribute[:]
        shape = shapes.get(node.output[0], []) if node.op_type == "Reshape" else []
        if shape and all(shape) and shape[0] % batch == 0:
            node.input[1] = f"{node.output[0]}/any_batch"
            model.graph.initializer.append(numpy_helper.from_array(np.array([-1, *shape[1:]]), node.input[1]))


def count_macs(model: onnx.ModelProto) -> int:
    """The multiply-adds of one image, in the convolutions and linear layers whose shapes can be told."""
    shapes, weights, total = _shapes(model), {each.name: each.dims for each in model.graph.initializer}, 0
    for node in model.graph.node:
        if node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in weights:
            shape = shapes.get(node.output[0], [])
            places = shape[2:] if node.op_type == "Conv" else shape[1:-1]
            total += math.prod(weights[node.input[1]]) * math.prod(filter(None, places))
    return total
