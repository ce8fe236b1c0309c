"""Named tensors from a file, however its trainer wrapped them. Nothing in a file is ever executed."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ..core.console import first_few, log
from ..core.errors import MafError, first_line
from .backbones import head_of

_WRAPPERS = ("module", "_orig_mod")  # Of DataParallel, and of torch.compile.
_AUXILIARY = ("aux1.", "aux2.", "AuxLogits.")
_DEEPEST = 6


class _Inert:
    """Stands in for whatever a trainer saved beside the weights, such as its arguments."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def _stand_in(name: str) -> tuple[type, str]:
    """PyTorch's restricted reader fills only its own kinds of dictionary."""
    is_dictionary = name.lower().endswith("dict")
    return type("Inert", (_Inert,), {"__new__": lambda *_: OrderedDict()} if is_dictionary else {}), name


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Those in nested dictionaries have the keys in their names, as in state_dict.model.conv1.weight."""
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        unknown = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        with torch.serialization.safe_globals(list(map(_stand_in, unknown))):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, TypeError, AttributeError) as error:
        raise MafError(
            f"{path} holds something other than plain tensors, and was not opened. Save the state_dict as safetensors."
        ) from error
    except (safetensors.SafetensorError, RuntimeError, EOFError, KeyError, IndexError, ValueError) as error:
        if "torchscript" in str(error).lower():
            raise MafError(f"{path} is a TorchScript program, and was not opened. Save its state_dict.") from error
        raise MafError(f"{path} is damaged, or is no checkpoint: {first_line(error)}. Copy it again.") from error
    if not (tensors := dict(_flattened(content, ()))):
        raise MafError(
            f"{path} holds something other than plain tensors, such as a whole pickled network, which is never run. "
            "Save the network's state_dict."
        )
    return tensors


def _flattened(content: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor) and keys:
        yield ".".join(keys), content
    elif isinstance(content, Mapping) and len(keys) < _DEEPEST:
        for key, value in content.items():
            if isinstance(key, str):  # An optimiser numbers its state.
                yield from _flattened(value, (*keys, key))


class Located(NamedTuple):
    """A network's tensors by its own names, and the `prefix` that they had. `beside` are the file's others.

    `rivals` are other prefixes under which the same network lies, as an average of its weights does.
    """

    tensors: dict[str, Tensor]
    prefix: str
    beside: dict[str, Tensor]
    rivals: list[str]


def locate(network: nn.Module, tensors: dict[str, Tensor], prefix: str | None = None) -> Located:
    """By default, under the first prefix that leads to the most of the network's names."""
    own = list(network.state_dict())
    named = {_unwrapped(name): tensor for name, tensor in tensors.items()}
    prefixes = [name.removesuffix(own[0]) for name in named if f".{name}".endswith(f".{own[0]}")]
    found = {each: sum(each + name in named for name in own) for each in prefixes}
    best = [each for each, count in found.items() if count == max(found.values())]
    if prefix is None:
        chosen, *rivals = best or [""]
    elif (chosen := _unwrapped(f"{prefix.rstrip('.')}.")) in found:
        rivals = []
    else:
        raise MafError(f"No network lies under --prefix {prefix}. There is one under {first_few(best) or 'none'}.")
    inside = {name.removeprefix(chosen): tensor for name, tensor in named.items() if name.startswith(chosen)}
    beside = {name: tensor for name, tensor in named.items() if not name.startswith((chosen, *rivals))}
    return Located(inside, chosen, beside, rivals)


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def weights_for(network: nn.Module, path: Path) -> Located:
    """What a file has for `network`, to start training from."""
    found = locate(network, read_tensors(path))
    if found.rivals:
        log.info(f"Starting from {found.prefix}* in {path}, which also has {first_few(found.rivals)}*.")
    return found


def head_tensors(network: nn.Module, found: Located) -> dict[str, Tensor]:
    """The file's layers after the body, under any names: trainers put a head behind a dropout, or beside the body."""
    head = f"{head_of(network)}."
    body = {name for name in network.state_dict() if not name.startswith(head)}
    rest = {name: each for name, each in found.tensors.items() if name not in body and not name.startswith(_AUXILIARY)}
    return {
        name: tensor
        for name, tensor in (rest or found.beside).items()
        if name.endswith(("bias", "running_mean")) or (name.endswith("weight") and tensor.ndim > 1)
    }


def as_one_layer(tensors: dict[str, Tensor]) -> dict[str, Tensor] | None:
    """As `weight` and perhaps `bias`, if they are no more than that."""
    layer = {name.rpartition(".")[2]: tensor for name, tensor in tensors.items()}
    is_one = len({name.rpartition(".")[0] for name in tensors}) == 1 and layer.keys() <= {"weight", "bias"}
    return layer if is_one and "weight" in layer else None


def fill(network: nn.Module, tensors: dict[str, Tensor], source: object) -> None:
    """Load every weight but those of a head for other classes. Any other gap is an error, and so are more layers."""
    own = {name: tensor for name, tensor in network.state_dict().items() if not name.endswith("num_batches_tracked")}
    fitting = {name: tensors[name] for name in own if name in tensors and tensors[name].shape == own[name].shape}
    head = head_of(network)
    if lacking := [name for name in own if name not in fitting and not name.startswith(f"{head}.")]:
        has = "" if fitting else f" Its names are {first_few(list(tensors), 3)}."
        raise MafError(
            f"{source} does not fit this network: it lacks {first_few(lacking, 3)} in the right shape.{has} "
            "Check --model."
        )
    stages = {name.partition(".")[0] for name, tensor in own.items() if tensor.ndim == 4}
    filters = [name for name, tensor in tensors.items() if tensor.ndim == 4 and name.partition(".")[0] in stages]
    if deeper := [name for name in filters if name not in own]:
        raise MafError(f"{source} is of a larger network: it also has {first_few(deeper, 3)}. Check --model.")
    network.load_state_dict(fitting, strict=False)
