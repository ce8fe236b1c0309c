"""Teaching a trained network where its training data ends. Limits come from images that it has not seen."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.card import UNFAMILIARITY, Card
from ..models.familiarity import BLOCK, Distance, TileUnfamiliarity
from ..models.network import Network, PixelNetwork
from .options import Recipe
from .outliers import outliers_from
from .store import Store
from .views import Augmenter

# The share of honest images that each measure may flag: as they are, and as augmentation changes them.
_FLAGGED_BY_A_DISTANCE, _FLAGGED_BY_A_DETECTOR = (2e-4, 0.002), (1e-3, 0.01)
_MACS, _IMAGES = 10**12, (512, 16_000)
_SHARE_MIXED = 0.3  # Real windows mix covers, where labelled tiles are chosen to be pure.
_IMAGES_THAT_SHOW_MIXTURES = 1000
_LEAST_LIMIT = 4  # As a multiple of the usual squared distance.
_FEWEST_FOR_DETECTORS, _DETECTOR_STEPS, _HONEST_TO_ONE_OUTLIER, _LEAST_LOG_ODDS = 500, 1200, 9, -1


class _Seen(NamedTuple):
    """What the measures take, for each of some images."""

    colours: Tensor
    features: Tensor
    probabilities: Tensor

    def where(self, rows: Tensor | slice) -> "_Seen":
        return _Seen(*(each[rows] for each in self))


@torch.no_grad()
def fit_for_tiles(
    network: Network, card: Card, store: Store, training: np.ndarray, validation: np.ndarray, recipe: Recipe, batch: int
) -> Card:
    """Gives `network` its second output, and returns the card that says so. `training` and `validation` are rows."""
    torch.manual_seed(recipe.seed)
    random, device = np.random.default_rng(recipe.seed), network.mean.device
    most = int(np.clip(_MACS // max(card.macs, 1), *_IMAGES))
    training, validation = random.permutation(training)[:most], random.permutation(validation)[:most]
    mix = _SHARE_MIXED if recipe.augment == "overhead" else recipe.mix
    changed = Augmenter(card.inputs, replace(recipe, mix=mix, recolour=0), "crops", device).without_targets

    def batches(rows: np.ndarray) -> Iterable[Tensor]:
        return (store.batch(part).float() for part in np.array_split(rows, math.ceil(len(rows) / batch)))

    def spoilt(pixels: Tensor) -> Tensor:
        return outliers_from(pixels.permute(0, 3, 1, 2), card.inputs).permute(0, 2, 3, 1)

    network.eval().expose_features()
    features = network.body(network.normalise(store.batch(training[:1]))).shape[1]
    measure = network.unfamiliarity = TileUnfamiliarity(len(card.inputs.bands), features, len(card.classes)).to(device)
    _set_colours(measure, network, torch.cat([each[:, ::7, ::7].flatten(0, 2) for each in batches(training[:256])]))

    def seen(images: Iterable[Tensor]) -> _Seen:
        parts = [(measure.colours(pixels), *network.features_and_probabilities(pixels)) for pixels in images]
        return _Seen(*map(torch.cat, zip(*parts, strict=True)))

    known = seen(map(changed, batches(training)))
    unseen = seen(batches(validation)), seen(map(changed, batches(validation[: 1 + most // 3])))
    _fit_distances(measure, known, *unseen)
    if len(training) >= _FEWEST_FOR_DETECTORS:  # They would learn fewer images by heart, and flag all others.
        _fit_detectors(measure, known, seen(map(spoilt, batches(training))), *unseen)
    return replace(card, outputs={UNFAMILIARITY: {"features": features}})


@torch.no_grad()
def fit_for_pixels(network: PixelNetwork, card: Card, labelled: Tensor, ground: Tensor) -> Card:
    """`labelled` is (pixels, bands), and `ground` (windows, rows, columns, bands) from all over the training scenes.

    Shapes cover little of a scene's variety, so most of its ground is familiar too. Not all is: it may hold cloud.
    """
    classifier, distance = network.classifier, network.add_unfamiliarity().distance
    known = classifier.whitened(labelled)
    around = F.avg_pool2d(classifier.whitened(network.normalise(ground)), BLOCK).permute(0, 2, 3, 1).flatten(0, 2)
    around = around if len(around) else known  # Masks may leave no whole window.
    _set_whitening(distance, known, least_variance=0.02)
    usual = around[distance(around) <= distance(around).quantile(0.8)]
    _set_whitening(distance, torch.cat([known, usual[torch.randint(len(usual), (len(known),))]]), least_variance=0.02)
    least = max(3 * distance(known).quantile(0.998), 6 * distance(around).quantile(0.8))
    limit = distance(around).quantile(0.998).clamp(least, 4 * least)
    distance.whitening /= math.sqrt(limit)
    return replace(card, outputs={UNFAMILIARITY: {}})


def _set_colours(measure: TileUnfamiliarity, network: Network, pixels: Tensor) -> None:
    """`pixels` is (pixels, bands). A component that hardly varies is not blown up."""
    mean, scale = network.mean.flatten(), network.scale.flatten()
    standard = ((pixels - mean) * scale).double()
    variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
    components = (axes / (variances + 1e-3).sqrt()).T[1 - measure.blocks.out_channels :].float() * scale
    signs = (-1.0) ** torch.arange(BLOCK, device=pixels.device)
    evenly, chequered = (
        components[..., None, None].expand(-1, -1, BLOCK, BLOCK),
        components[-1:, :, None, None] * signs.outer(signs),
    )
    measure.blocks.weight.copy_(torch.cat([evenly, chequered]) / BLOCK**2)
    measure.blocks.get_parameter("bias").copy_(F.pad(-components @ mean, (0, 1)))


def _set_whitening(
    distance: Distance, vectors: Tensor, least_variance: float = 1e-3, leeway: Tensor | float = 0
) -> None:
    """Long vectors are measured in random directions. The fewer there are, the less their shape is trusted.

    `leeway` is more variance for each value than `vectors` show.
    """
    values, directions = distance.whitening.shape
    basis = torch.linalg.qr(torch.randn(values, directions, dtype=torch.double, device=vectors.device))[0]
    distance.centre.copy_(vectors.mean(0))
    projected = (vectors - distance.centre).double() @ basis
    covariance = projected.T @ projected / len(vectors)
    variances, axes = torch.linalg.eigh(covariance + (basis.T * leeway) @ basis)
    floor = covariance.diagonal().mean() * max(least_variance, (directions / len(vectors)) ** 2) + 1e-12
    distance.whitening.copy_(basis @ axes / (variances.clamp(min=0) + floor).sqrt())


def _fit_distances(measure: TileUnfamiliarity, known: _Seen, unseen: _Seen, changed: _Seen) -> None:
    # Few images show few mixtures of covers, whose spread is far greater than that of any one.
    leeway = torch.zeros_like(measure.of_colours.centre)
    leeway[len(leeway) // 2 :] = max(_IMAGES_THAT_SHOW_MIXTURES / len(known.colours) - 1, 0)

    def fit(to: _Seen) -> None:
        totals = to.probabilities.T @ to.features + to.features.mean(0)
        measure.class_means.copy_(totals / (to.probabilities.sum(0)[:, None] + 1))
        _set_whitening(measure.of_features, to.features - to.probabilities @ measure.class_means)
        _set_whitening(measure.of_colours, measure.steady(to.colours), leeway=leeway)

    def distances(of: _Seen) -> Tensor:
        residuals = of.features - of.probabilities @ measure.class_means
        return torch.stack([measure.of_features(residuals), measure.of_colours(measure.steady(of.colours))])

    left_out = []  # Where few images validate, the training images must help.
    for fold in range(folds := min(4, len(known.colours))):
        is_held = torch.arange(len(known.colours)) % folds == fold
        fit(known.where(~is_held))
        left_out.append(distances(known.where(is_held)))
    fit(known)
    for_each = zip(distances(unseen), torch.cat([distances(changed), *left_out], 1), strict=True)
    for distance, (as_they_are, others) in zip((measure.of_features, measure.of_colours), for_each, strict=True):
        least = _LEAST_LIMIT * (1 + 10 / len(others)) * float(max(as_they_are.median(), others.median()))
        distance.whitening /= math.sqrt(
            max(*map(_exceeded_by, (as_they_are, others), _FLAGGED_BY_A_DISTANCE), least, 1e-6)
        )


def _fit_detectors(measure: TileUnfamiliarity, known: _Seen, outliers: _Seen, unseen: _Seen, changed: _Seen) -> None:
    _fit_detector(measure.by_colours, known.colours, outliers.colours)
    _fit_detector(measure.by_features, *(torch.cat([each.features, each.colours], 1) for each in (known, outliers)))
    log_odds = (measure.log_odds(each.colours, each.features).T for each in (unseen, changed))
    for place, scores in enumerate(zip(*log_odds, strict=True)):
        measure.limits[place] = max(*map(_exceeded_by, scores, _FLAGGED_BY_A_DETECTOR), _LEAST_LOG_ODDS)


def _fit_detector(detector: nn.Sequential, honest: Tensor, outliers: Tensor) -> None:
    """It learns log-odds on standardised inputs. The standardising then goes into its first layer."""
    mean, spread = honest.mean(0), honest.std(0) + 1e-3
    _learn_to_tell(detector, (honest - mean) / spread, (outliers - mean) / spread)
    weight = detector.get_parameter("0.weight").div_(spread)
    detector.get_parameter("0.bias").sub_(weight @ mean)


@torch.enable_grad()
def _learn_to_tell(detector: nn.Module, honest: Tensor, outliers: Tensor) -> None:
    optimizer = torch.optim.AdamW(detector.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=_DETECTOR_STEPS)
    for _ in range(_DETECTOR_STEPS):
        one, other = (detector(each[torch.randint(len(each), (256,))]) for each in (honest, outliers))
        optimizer.zero_grad()
        (F.softplus(one).mean() + F.softplus(-other).mean() / _HONEST_TO_ONE_OUTLIER).backward()
        optimizer.step()
        schedule.step()


def _exceeded_by(scores: Tensor, share: float) -> float:
    """The score that this `share` of all such images exceed, if their tail falls exponentially. Few scores raise it."""
    count = int(np.clip(max(len(scores) // 10, 1), 1, max(20, 2 * share * len(scores))))
    *highest, base = scores.topk(min(count + 1, len(scores))).values.tolist()
    excess = float(np.mean(highest)) - base if highest else 0
    return base + excess * (1 + 3 / count) * math.log(max(count / len(scores) / share, 1))
