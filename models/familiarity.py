"""How unlike the training data an input is, as a model's second output. Over 1, it is unfamiliar.

These modules only compute it. `train/familiarity.py` sets their values once the network is trained.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BLOCK = 4  # Colours are averaged over so many pixels a side, since their finer detail depends on a file's compression.
MOST_COLOURS, MOST_DIRECTIONS, _HIDDEN = 16, 128, 32
_LOG_ODDS_A_UNIT, _NEVER = 10, 1e30
_EVEN = 1e-4  # The variance below which an image is simply even.


class Distance(nn.Module):
    """The squared Mahalanobis distance of vectors (…, values), as a share of what is allowed."""

    whitening: Tensor
    centre: Tensor

    def __init__(self, values: int) -> None:
        super().__init__()
        self.register_buffer("whitening", torch.zeros(values, min(values, MOST_DIRECTIONS)))
        self.register_buffer("centre", torch.zeros(values))

    def forward(self, x: Tensor) -> Tensor:
        whitened = (x - self.centre) @ self.whitening
        return (whitened * whitened).sum(-1)


class TileUnfamiliarity(nn.Module):
    """The largest of four measures, since each misses what another sees.

    Two are distances: of the network's features from those of the classes that it gives, and of the image's colours.
    Two are small detectors that have learnt to tell the data from made-up outliers: by colours, and by features too.
    """

    class_means: Tensor
    limits: Tensor

    def __init__(self, bands: int, features: int, classes: int) -> None:
        super().__init__()
        components = min(bands, MOST_COLOURS)
        colours, self._steady = 4 * components + 1, 2 * components
        self.blocks = nn.Conv2d(bands, components + 1, BLOCK, BLOCK)
        self.register_buffer("class_means", torch.zeros(classes, features))
        self.register_buffer("limits", torch.full((2,), _NEVER))
        self.of_features, self.of_colours = Distance(features), Distance(self._steady)
        self.by_colours, self.by_features = (
            _detector(colours, 2 * _HIDDEN, _HIDDEN),
            _detector(features + colours, _HIDDEN),
        )

    def colours(self, pixels: Tensor) -> Tensor:
        """From float (batch, rows, columns, bands): the mean, the spread and the ends of each principal component.

        The last filter is a chequerboard, whose spread is the grain: optics leave little of it, and noise has much.
        """
        blocks = self.blocks(pixels.permute(0, 3, 1, 2)).flatten(2)
        apart = blocks - (mean := blocks.mean(2, keepdim=True))
        spread = ((apart * apart).mean(2) + _EVEN).log()
        return torch.cat([mean[:, :-1, 0], spread, blocks.amin(2)[:, :-1], blocks.amax(2)[:, :-1]], 1)

    def steady(self, colours: Tensor) -> Tensor:
        """Without the grain and the ends, which compression and one bright roof move too far for a distance."""
        return colours[:, : self._steady]

    def log_odds(self, colours: Tensor, features: Tensor) -> Tensor:
        """(batch, 2): by the colours, and by both detectors together."""
        by_colours = self.by_colours(colours)
        return torch.cat([by_colours, by_colours + self.by_features(torch.cat([features, colours], 1))], 1)

    def forward(self, colours: Tensor, features: Tensor, probabilities: Tensor) -> Tensor:
        residuals = features - probabilities @ self.class_means
        distance = self.of_features(residuals).maximum(self.of_colours(self.steady(colours)))
        return distance.maximum(1 + (self.log_odds(colours, features) - self.limits).amax(1) / _LOG_ODDS_A_UNIT)


def _detector(*widths: int) -> nn.Sequential:
    hidden = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(widths[-1], 1))


class PixelUnfamiliarity(nn.Module):
    """The distance of each square of pixels, by its mean. That costs little, and lets a lone bright roof pass."""

    def __init__(self, components: int, margin: int) -> None:
        super().__init__()
        self.distance, self._margin = Distance(components), margin

    def forward(self, components: Tensor) -> Tensor:
        """From (batch, components, rows, columns), to (batch, rows, columns) less the margin on each side."""
        distances = self.distance(F.avg_pool2d(components, BLOCK).permute(0, 2, 3, 1))
        each_pixel = F.interpolate(distances[:, None], scale_factor=BLOCK)[:, 0]
        rows, columns = (slice(self._margin, length - self._margin) for length in components.shape[2:])
        return each_pixel[:, rows, columns]
