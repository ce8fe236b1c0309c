"""The network that a run starts from, and the teacher that it learns from."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from ..core.addresses import shown
from ..core.card import Architecture, Band, Card
from ..core.console import first_few, log
from ..core.errors import MafError, UsageError
from ..core.stored import StoredModel, open_model
from ..core.tasks import UNFAMILIAR
from ..datasets.examples import Example, in_split
from ..datasets.run_split import trained_on
from ..models import checkpoints, weights
from ..models.backbones import adapt_stem, head_of, stem_of
from ..models.branches import subset
from ..models.narrowing import narrow_like
from ..models.network import Network, build, count_macs
from ..runtime.shipped import SHIPPED, find_model
from .options import NAMED_WEIGHTS, PIXEL_MODEL, WITHOUT_BACKBONE, NetworkOptions

_TIED_TO_THEIR_BANDS = ("mlp", "sparse-coding", PIXEL_MODEL)


def architecture_of(options: NetworkOptions) -> Architecture:
    activations = () if options.model == "sparse-coding" else subset(options.activations)
    stages = None if options.model in WITHOUT_BACKBONE else options.stages
    return Architecture(options.model, activations, options.placement, stages, options.haze_proof)


def earlier_run(source: str) -> StoredModel | None:
    """The run that `--weights` names, by its folder or its checkpoint; None for any other weights."""
    path = Path(source)
    if source in NAMED_WEIGHTS:
        return None
    if source in SHIPPED:
        return find_model(source, ".safetensors")
    if not path.exists():
        raise MafError(f"There are no weights at {shown(source)}. Give imagenet, none, a weights file or a run folder.")
    if path.is_dir():
        return open_model(path)
    ours = path.suffix == ".safetensors" and "body" in {
        name.partition(".")[0] for name in checkpoints.read_tensors(path)
    }
    return open_model(path) if ours else None


def inherited_options(earlier: StoredModel) -> dict[str, object]:
    """What a start from an earlier run takes over, unless the options say otherwise."""
    plan = earlier.card.architecture
    shape = {"model": plan.model, "placement": plan.placement, "stages": plan.stages, "haze_proof": plan.haze_proof}
    size = {} if earlier.card.is_per_pixel else {"image_size": earlier.card.inputs.size}
    return {**shape, "activations": plan.activations, **size}


def start_network(card: Card, options: NetworkOptions, seed: int, resuming: bool) -> tuple[Network, Card]:
    """The network with its first weights, and the card with its cost."""
    if UNFAMILIAR in card.classes:
        raise MafError(f"{UNFAMILIAR} is the label of inputs that are unlike all classes. Rename that class.")
    earlier = None if resuming else earlier_run(options.weights)

    from_file: dict[str, Tensor] = {}

    def pretrain(backbone: nn.Module) -> None:
        if options.weights == "imagenet":
            tensors = weights.imagenet(options.model, backbone)
        else:
            found = checkpoints.weights_for(backbone, Path(options.weights))
            tensors = found.tensors
            from_file.update(checkpoints.head_tensors(backbone, found))
        stem, bands = tensors.get(f"{stem_of(backbone)[0]}.weight"), len(card.inputs.bands)
        if stem is not None and stem.shape[1:2] == (bands,):
            adapt_stem(backbone, [None] * bands)
        checkpoints.fill(backbone, tensors, options.weights)

    if earlier and card.is_per_pixel:  # Its filters were set for the earlier data.
        _require_same_bands(card, earlier, "--weights")
        card = replace(card, inputs=replace(card.inputs, bands=earlier.card.inputs.bands))
    card = replace(card, macs=count_macs(build(card), card))  # Refuse a wrong size before any download.
    torch.manual_seed(seed)
    loads_backbone = options.is_pretrained and not resuming and not earlier
    if loads_backbone and options.model in WITHOUT_BACKBONE:
        raise UsageError(f"{options.model} has no backbone to load {options.weights} into. Give --weights a run of it.")
    network = build(card, pretrain if loads_backbone else None, options.maf_init)
    if from_file:
        _keep_head_if_it_fits(network.body, from_file, card, options.weights)
    if earlier:
        body = weights.of_body(checkpoints.read_tensors(earlier.path))
        if earlier.card.architecture.is_pruned:
            narrow_like(network.body, body)
            card = as_pruned(card, network)
        if places := _places_of_bands(earlier.card, card):
            stem = f"{stem_of(network.body)[0]}.weight"
            body[stem] = _with_more_bands(body[stem], places, len(card.inputs.bands))
        else:
            _require_same_bands(card, earlier, "--weights")
        if earlier.card.classes != card.classes:
            log.info(f"The head of {options.weights} is for other classes, so a new one is trained.")
            body = {name: value for name, value in body.items() if not name.startswith(f"{head_of(network.body)}.")}
        checkpoints.fill(network.body, body, earlier.path)
    return network, card


def as_pruned(card: Card, network: Network) -> Card:
    return replace(card, architecture=replace(card.architecture, is_pruned=True), macs=count_macs(network, card))


def _keep_head_if_it_fits(body: nn.Module, tensors: dict[str, Tensor], card: Card, source: str) -> None:
    """`tensors` are those of a file's head. Its class names are not known, and are taken to be sorted, as ours are."""
    head = body.get_submodule(head_of(body))
    given = checkpoints.as_one_layer(tensors) or {}
    shapes = ({name: value.shape for name, value in each.items()} for each in (given, head.state_dict()))
    if operator.eq(*shapes) and not card.architecture.stages:
        head.load_state_dict(given)
        log.info(f"Keeping the head of {source}, with its classes taken to be {first_few(card.classes)}.")
    else:
        log.info(
            f"The head of {source} does not fit this network and its {len(card.classes)} classes, so it is dropped."
        )


def _places_of_bands(earlier: Card, card: Card) -> list[int] | None:
    """Where each band of an earlier CNN lies among the data's, if all are there."""
    if earlier.architecture.model != card.architecture.model or card.architecture.model in _TIED_TO_THEIR_BANDS:
        return None
    places = []
    for band in earlier.inputs.bands:
        same = [place for place, ours in enumerate(card.inputs.bands) if _is_same(band, ours)]
        places += same[:1]
    return places if len(set(places)) == len(earlier.inputs.bands) else None


def _is_same(one: Band, other: Band) -> bool:
    return one.colour == other.colour if one.colour and other.colour else bool(one.name) and one.name == other.name


def _with_more_bands(filters: Tensor, places: list[int], bands: int) -> Tensor:
    """A new band starts with no say, so that the network starts with the earlier one's answers."""
    widened = filters.new_zeros(len(filters), bands, *filters.shape[2:])
    widened[:, places] = filters
    return widened


def open_teacher(source: Path, card: Card, examples: Sequence[Example]) -> StoredModel:
    model = find_model(source)
    if model.card.is_per_pixel:
        raise MafError(f"{source} gives a class for each pixel, and cannot teach a model of tiles.")
    if model.card.classes != card.classes:
        odd = sorted(set(model.card.classes) ^ set(card.classes))
        raise MafError(
            f"The teacher and the data differ in the classes {first_few(odd)}. Train the teacher on this data."
        )
    _require_same_bands(card, model, "--teacher")
    for ours, theirs in zip(card.inputs.bands, model.card.inputs.bands, strict=True):
        if abs(ours.mean - theirs.mean) > 3 * theirs.std or not 0.1 < ours.std / theirs.std < 10:
            raise MafError(
                f"The teacher was trained on values around {theirs.mean:.4g}, and the data's are around "
                f"{ours.mean:.4g}. Pass the --bands, --scale and --offset that the teacher had."
            )
    if seen := trained_on(model, in_split(examples, "val")):
        log.warning(f"The teacher was trained on {seen:,} validation images, which flatters the student.")
    return model


def _require_same_bands(card: Card, other: StoredModel, option: str) -> None:
    ours, theirs = card.inputs.bands, other.card.inputs.bands
    if len(ours) != len(theirs) or any(
        a.name and b.name and a.name != b.name for a, b in zip(ours, theirs, strict=True)
    ):
        names = first_few([band.name or str(number) for number, band in enumerate(theirs, 1)], 16)
        raise MafError(f"The model in {option} takes the bands {names}, and the data has others. Choose with --bands.")
