"""Weights on disk: checkpoints with their card inside, and pretrained backbones. No file is ever executed."""

import pickle
from pathlib import Path

import safetensors
import safetensors.torch
import torch
import torchvision
from torch import Tensor, nn

from ..core.card import CARD_KEY, Card
from ..core.console import first_few
from ..core.errors import MafError, first_line
from ..core.files import write
from ..core.stored import StoredModel
from .backbones import FROM_TORCHVISION, head_of
from .network import Network, build


def save_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write(path, safetensors.torch.save(packed, metadata))


def save(path: Path, network: Network, card: Card) -> None:
    save_tensors(path, network.state_dict(), {CARD_KEY: card.to_json()})


def load(model: StoredModel) -> Network:
    with torch.random.fork_rng(devices=[]):
        network = build(model.card)
    try:
        network.load_state_dict(read_tensors(model.path))
    except RuntimeError as error:
        raise MafError(f"The weights in {model.path} do not fit its model card. Copy the run again.") from error
    return network.eval()


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise MafError(
            f"{path} holds something other than plain tensors, and was not opened. Save the state_dict as safetensors."
        ) from error
    except (safetensors.SafetensorError, RuntimeError, EOFError, KeyError, IndexError, ValueError) as error:
        raise MafError(f"{path} is damaged: {first_line(error)}. Copy it again.") from error
    for wrapper in ("state_dict", "model"):
        if isinstance(content, dict) and isinstance(content.get(wrapper), dict):
            content = content[wrapper]
    if not isinstance(content, dict):
        raise MafError(f"{path} holds no named weights. Save the network's state_dict.")
    return {str(name).removeprefix("module."): value for name, value in content.items() if isinstance(value, Tensor)}


def imagenet(name: str, backbone: nn.Module) -> dict[str, Tensor]:
    """ImageNet weights, downloaded once. Hugging Face holds torchvision's ResNets and DenseNets under timm's name."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        if name.startswith(("alexnet", "vgg", "googlenet")):
            return dict(torchvision.models.get_model_weights(name)["IMAGENET1K_V1"].get_state_dict(weights_only=True))
        repository = f"timm/{name}.tv_in1k" if name in FROM_TORCHVISION else backbone.pretrained_cfg["hf_hub_id"]  # type: ignore[index]
        cached = try_to_load_from_cache(str(repository), "model.safetensors")
        path = cached if isinstance(cached, str) else hf_hub_download(str(repository), "model.safetensors")
    except Exception as error:  # Each HTTP library has errors of its own.
        raise MafError(
            f"The ImageNet weights of {name} could not be fetched: {first_line(error)}. "
            "Give a local file with --weights FILE, or train from scratch with --weights none."
        ) from error
    return read_tensors(Path(path))


def fill(network: nn.Module, tensors: dict[str, Tensor], source: object) -> None:
    """Load every weight but those of a head for other classes. Any other gap is an error."""
    own = {name: tensor for name, tensor in network.state_dict().items() if not name.endswith("num_batches_tracked")}
    fitting = {name: tensors[name] for name in own if name in tensors and tensors[name].shape == own[name].shape}
    head = head_of(network)
    if lacking := [name for name in own if name not in fitting and not name.startswith(f"{head}.")]:
        raise MafError(
            f"{source} does not fit this network: it lacks {first_few(lacking, 3)} in the right shape. Check --model."
        )
    network.load_state_dict(fitting, strict=False)
