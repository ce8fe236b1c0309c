"""The Open Inference Protocol's messages, with Triton's extensions for binary tensors and for classification."""

import math
import struct
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from starlette.exceptions import HTTPException

from ...core.card import PROBABILITIES, Card
from ...core.errors import UsageError
from ...core.tasks import Outputs
from ...runtime.backends.contract import INPUT

HEADER_LENGTH = "Inference-Header-Content-Length"
EXTENSIONS = ("binary_tensor_data", "classification", "model_configuration")
DATATYPES = {"uint8": "UINT8", "float32": "FP32"}
_MOST_BYTES_BESIDES_DATA = 1 << 16
_MOST_NESTING = 4


class _InputParameters(msgspec.Struct, forbid_unknown_fields=True):
    binary_data_size: int | None = None


class _Input(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    shape: tuple[int, int, int, int]
    datatype: str
    parameters: _InputParameters = msgspec.field(default_factory=_InputParameters)
    data: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


class _OutputParameters(msgspec.Struct, forbid_unknown_fields=True):
    binary_data: bool | None = None
    classification: int = 0


class _Output(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    parameters: _OutputParameters = msgspec.field(default_factory=_OutputParameters)


class _Parameters(msgspec.Struct, forbid_unknown_fields=True):
    binary_data_output: bool = False


class _Message(msgspec.Struct, forbid_unknown_fields=True):
    inputs: tuple[_Input]
    outputs: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    parameters: _Parameters = msgspec.field(default_factory=_Parameters)
    id: str | None = None


def describe(card: Card) -> dict[str, list[dict[str, Any]]]:
    """The tensors, as a model's metadata lists them."""
    outputs = card.output_shapes.items()
    return {
        "inputs": [{"name": INPUT, "datatype": DATATYPES[card.inputs.dtype], "shape": [-1, *card.inputs.shape]}],
        "outputs": [{"name": name, "datatype": "FP32", "shape": [-1, *shape]} for name, shape in outputs],
    }


class TensorRequest:
    """One request to infer. Making it checks all but the values, and decodes none of them."""

    def __init__(self, body: bytes, header_length: str | None, card: Card, most_images: int) -> None:
        if not (header_length or "0").isdecimal() or len(header_length or "") > 18:
            raise UsageError(f"{HEADER_LENGTH} must be the number of bytes of JSON that the body begins with.")
        split, view = int(header_length or len(body)), memoryview(body)
        self._card, self._binary = card, view[split:]
        try:
            self._message = msgspec.json.decode(view[:split], type=_Message)
            self._input = self._message.inputs[0]
            if min(split, len(body)) - len(self._input.data) > _MOST_BYTES_BESIDES_DATA:
                raise ValueError("too much of it is not the tensor's data")
            wanted = msgspec.json.decode(self._message.outputs or b"[]", type=list[_Output] | None)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"The request is not understood: {error!s:.200}. {self._expected}") from None
        self._wanted = wanted or [_Output(name) for name in card.output_shapes]
        self.images = self._input.shape[0]
        self._check_input(most_images)
        self._check_outputs()

    @property
    def _expected(self) -> str:
        (taken,) = describe(self._card)["inputs"]
        return f"The model takes one input, {INPUT}, of {taken['datatype']} in the shape {taken['shape']}."

    def _check_input(self, most_images: int) -> None:
        given, inputs = self._input, self._card.inputs
        if (given.name, given.datatype, given.shape[1:]) != (INPUT, DATATYPES[inputs.dtype], inputs.shape):
            raise UsageError(f"The input is {given.name:.40}, {given.datatype:.10} {[*given.shape]}. {self._expected}")
        if self.images < 1:
            raise UsageError("The input holds no image. Send at least one.")
        if self.images > most_images:
            raise HTTPException(413, f"The request has {self.images:,} images. Send at most {most_images:,} at a time.")
        needed = 0 if given.data else math.prod(given.shape) * np.dtype(inputs.dtype).itemsize
        if not needed == len(self._binary) == (given.parameters.binary_data_size or 0):
            raise UsageError(
                f"The input needs {needed:,} bytes after the JSON, and that number as its binary_data_size; "
                f"{len(self._binary):,} follow. Or give its values as data, and no bytes."
            )

    def _check_outputs(self) -> None:
        names, known = [output.name for output in self._wanted], list(self._card.output_shapes)
        if len(set(names).intersection(known)) < len(names):
            raise UsageError(f"The model's outputs are {' and '.join(known)}. Ask for each at most once.")
        for output in self._wanted:
            if output.parameters.classification < 0 or (
                output.parameters.classification and output.name != PROBABILITIES
            ):
                raise UsageError(f"classification counts the likeliest classes, and is for {PROBABILITIES} alone.")

    def pixels(self) -> np.ndarray:
        shape, dtype = self._input.shape, self._card.inputs.dtype
        values = self._numbers() if self._input.data else np.frombuffer(self._binary, dtype)
        with np.errstate(all="ignore"):
            pixels = values.astype(dtype, copy=False).reshape(shape)
        if dtype == "uint8" and values.dtype != dtype and (pixels.ravel() != values.ravel()).any():
            raise UsageError("UINT8 values are whole numbers from 0 to 255. Send the pixels as they are stored.")
        if dtype == "float32" and not np.isfinite(pixels).all():
            raise UsageError("The input holds NaN or infinity. Fill nodata with each band's mean, as /classify does.")
        return pixels

    def _numbers(self) -> np.ndarray:
        """Flat or nested. They are counted as text first, since Python takes many times their size to hold them."""
        text, count = bytes(self._input.data), math.prod(self._input.shape)
        if text.count(b",") + 1 == count and text.count(b"[") <= _MOST_NESTING * count:
            with suppress(ValueError):
                return np.array(msgspec.json.decode(b"[%b]" % text.translate(None, b"[]"), type=list[float]))
        raise UsageError(f"The input's data must be {count:,} numbers, for the shape {[*self._input.shape]}.")

    def reply(self, model_name: str, outputs: Outputs) -> tuple[bytes, bytes]:
        """The JSON, and the binary tensors that follow it."""
        by_name: dict[str, Any] = dict(zip(self._card.output_shapes, outputs, strict=False))
        tensors, binary = [], []
        for wanted in self._wanted:
            values, count = by_name[wanted.name], wanted.parameters.classification
            values = _likeliest(values, count, self._card.classes) if count else values
            tensor = {"name": wanted.name, "datatype": "BYTES" if count else "FP32", "shape": values.shape}
            asked = wanted.parameters.binary_data
            if self._message.parameters.binary_data_output if asked is None else asked:
                binary.append(b"".join(map(_with_length, values.flat)) if count else values.tobytes())
                tensors.append(tensor | {"parameters": {"binary_data_size": len(binary[-1])}})
            else:
                tensors.append(tensor | {"data": values.ravel().tolist()})
        echoed = {} if self._message.id is None else {"id": self._message.id}
        message = {"model_name": model_name, "model_version": "1", **echoed, "outputs": tensors}
        return msgspec.json.encode(message), b"".join(binary)


def _likeliest(probabilities: np.ndarray, count: int, classes: tuple[str, ...]) -> np.ndarray:
    """As Triton writes them: probability:place:name."""
    ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
    rows = zip(probabilities, ranked, strict=True)
    return np.array([[f"{row[place]:f}:{place}:{classes[place]}" for place in places] for row, places in rows], object)


def _with_length(text: str) -> bytes:
    return struct.pack("<I", len(encoded := text.encode())) + encoded
