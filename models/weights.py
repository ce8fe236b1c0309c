"""Weights on disk: checkpoints with their card inside, and pretrained backbones."""

from pathlib import Path

import safetensors.torch
import torch
import torchvision
from torch import Tensor, nn

from ..core.card import CARD_KEY, Card
from ..core.errors import MafError, first_line
from ..core.files import write
from ..core.stored import StoredModel
from .backbones import FROM_TORCHVISION
from .checkpoints import read_tensors
from .narrowing import narrow_like
from .network import Network, build


def save_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write(path, safetensors.torch.save(packed, metadata))


def save(path: Path, network: Network, card: Card) -> None:
    save_tensors(path, network.state_dict(), {CARD_KEY: card.to_json()})


def of_body(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A checkpoint's tensors, by the names that they have in the network's body."""
    return {name.removeprefix("body."): value for name, value in tensors.items()}


def load(model: StoredModel) -> Network:
    with torch.random.fork_rng(devices=[]):
        network = build(model.card)
    tensors = read_tensors(model.path)
    if model.card.architecture.is_pruned:
        narrow_like(network.body, of_body(tensors))
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise MafError(f"The weights in {model.path} do not fit its model card. Copy the run again.") from error
    return network.eval()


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
