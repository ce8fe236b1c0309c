"""The network that a run starts from, and the teacher that it learns from."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from ..core.card import Architecture, Card
from ..core.console import log, some
from ..core.errors import MafError
from ..core.stored import StoredModel, open_model
from ..imagery.labels import Example, run_examples
from ..models import weights
from ..models.backbones import fit_stem, head_of, stem_of
from ..models.baselines import BASELINES
from ..models.branches import subset
from ..models.network import Network, build, count_macs
from .settings import Settings


def architecture_of(settings: Settings) -> Architecture:
    activations = () if settings.model == "sparse-coding" else subset(settings.activations)
    return Architecture(settings.model, activations, settings.placement, settings.stages)


def earlier_run(source: str) -> StoredModel | None:
    """The run that `--weights` names, by its folder or its checkpoint; None for any other weights."""
    path = Path(source)
    if source in ("imagenet", "none"):
        return None
    if not path.exists():
        raise MafError(f"There are no weights at {path}. Give imagenet, none, a weights file or a run folder.")
    if path.is_dir():
        return open_model(path)
    ours = path.suffix == ".safetensors" and "body" in {name.partition(".")[0] for name in weights.read_tensors(path)}
    return open_model(path) if ours else None


def inherited_options(earlier: StoredModel) -> dict[str, object]:
    """What a start from an earlier run takes over, unless the options say otherwise."""
    plan = earlier.card.architecture
    shape = {"model": plan.model, "placement": plan.placement, "stages": plan.stages}
    return shape | {"activations": ",".join(plan.activations) or "none", "image_size": earlier.card.inputs.size}


def start_network(card: Card, settings: Settings, resuming: bool) -> tuple[Network, Card]:
    """The network with its first weights, and the card with its cost."""
    earlier = None if resuming else earlier_run(settings.weights)

    def pretrain(backbone: nn.Module) -> None:
        named = settings.weights == "imagenet"
        tensors = weights.imagenet(settings.model, backbone) if named else weights.read_tensors(Path(settings.weights))
        stem, bands = tensors.get(f"{stem_of(backbone)[0]}.weight"), len(card.inputs.bands)
        if stem is not None and stem.shape[1:2] == (bands,):
            fit_stem(backbone, [None] * bands)
        weights.fill(backbone, tensors, settings.weights)

    card = replace(card, macs=count_macs(build(card), card))  # Refuse a wrong size before any download.
    torch.manual_seed(settings.seed)
    fresh = resuming or earlier or settings.weights == "none" or settings.model in BASELINES
    network = build(card, None if fresh else pretrain, settings.maf_init)
    if earlier:
        _require_same_bands(card, earlier, "--weights")
        tensors = weights.read_tensors(earlier.path)
        body = {name.removeprefix("body."): value for name, value in tensors.items()}
        if earlier.card.classes != card.classes:
            body = {name: value for name, value in body.items() if not name.startswith(f"{head_of(network.body)}.")}
        weights.fill(network.body, body, earlier.path)
    return network, card


def open_teacher(source: str, card: Card, examples: Sequence[Example]) -> StoredModel:
    model = open_model(Path(source))
    if model.kind != "run":
        raise MafError(f"--teacher takes a run folder, and {source} is not one.")
    if model.card.classes != card.classes:
        odd = sorted(set(model.card.classes) ^ set(card.classes))
        raise MafError(f"The teacher and the data differ in the classes {some(odd)}. Train the teacher on this data.")
    _require_same_bands(card, model, "--teacher")
    for ours, theirs in zip(card.inputs.bands, model.card.inputs.bands, strict=True):
        if abs(ours.mean - theirs.mean) > 3 * theirs.std or not 0.1 < ours.std / theirs.std < 10:
            raise MafError(
                f"The teacher was trained on values around {theirs.mean:.4g}, and the data's are around "
                f"{ours.mean:.4g}. Pass the --bands, --scale and --offset that the teacher had."
            )
    known = {example.path for example in run_examples(model) if example.split == "train"}
    if seen := sum(os.path.abspath(example.path) in known for example in examples if example.split == "val"):
        log.warning(f"The teacher was trained on {seen:,} validation images, which flatters the student.")
    return model


def _require_same_bands(card: Card, other: StoredModel, option: str) -> None:
    ours, theirs = card.inputs.bands, other.card.inputs.bands
    if len(ours) != len(theirs) or any(
        a.name and b.name and a.name != b.name for a, b in zip(ours, theirs, strict=True)
    ):
        names = some([band.name or str(number) for number, band in enumerate(theirs, 1)], 16)
        raise MafError(f"The run in {option} takes the bands {names}, and the data has others. Choose with --bands.")
