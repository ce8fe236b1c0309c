"""Made-up images that are nothing like the training data, from which a model learns where that data ends.

Images are float (batch, bands, rows, columns), in the units of the model's input.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.card import Inputs
from .augment import chosen, uniform


def outliers_from(x: Tensor, inputs: Inputs) -> Tensor:
    """One for each image, of several kinds in turn."""
    ends = torch.tensor([(band.quantiles[0], band.quantiles[-1]) for band in inputs.bands], device=x.device)
    low, high = ends.T[..., None, None]
    low = low.clamp(max=0) if (low < 10 * (high - low)).all() else low  # Black, unless the data is far from it.
    likeliest = _on_a_backdrop if inputs.dtype == "uint8" else _clouded  # Only an 8-bit model can be given photos.
    kinds = (_clouded, _clouded, _snowed, _miscoloured, _close_up, *4 * [likeliest], _noise, _blank)
    parts = zip(kinds, x.tensor_split(len(kinds)), strict=True)
    made = torch.cat([kind(part, low, high) for kind, part in parts if len(part)])
    return made.round().clamp(0, 255) if inputs.dtype == "uint8" else made


def _texture(like: Tensor, bands: int) -> Tensor:
    """Random, with a spread of about 1, and anything from smooth to grainy."""
    sides, size = torch.tensor([2, 4, 8, 16, 32, 64], device=like.device), like.shape[2:]
    weights = sides ** uniform(-1.5, 1, 1, like=like)
    layers = [torch.randn(len(like), bands, side, side, device=like.device) for side in sides.tolist()]
    stacked = torch.stack([F.interpolate(layer, size, mode="bilinear") for layer in layers], 1)
    return 1.5 * (stacked * F.normalize(weights)[..., None, None, None]).sum(1)


def _clouded(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Mostly hidden and blurred by something bright and about grey. Most of it is thin, which is hardest to tell."""
    level = (high - low).median() * (1.75 * uniform(0, 1, 1, 1, 1, like=x) ** 2 - 0.85).exp()
    ground = x.mean((2, 3), keepdim=True)
    tint = uniform(0.92, 1.08, x.shape[1], 1, 1, like=x) * (1 + uniform(0, 0.3, 1, 1, 1, like=x) * _haziness(x))
    billows = _texture(x, 1) + uniform(0, 0.3, 1, 1, 1, like=x) * _texture(x, x.shape[1])  # Bands see it move.
    cloud = low + level * tint * (1 + uniform(0, 0.2, 1, 1, 1, like=x) * billows)
    cover = uniform(0.55, 1.1, 1, 1, 1, like=x) + uniform(0, 0.2, 1, 1, 1, like=x) * _texture(x, 1)
    return ground.lerp(x, uniform(0, 1, 1, 1, 1, like=x) ** 2).lerp(cloud, cover.clamp(0, 1))


def _haziness(x: Tensor) -> Tensor:
    """Of each band, around 0, by how light its darkest ground is. Thin cloud is bluish, as haze is."""
    darkest = x.amin((2, 3)).quantile(0.3, 0)[:, None, None]
    contrast = x.std((0, 2, 3))[:, None, None] + 1e-9
    ratio = darkest.clamp(min=0) / contrast
    return (ratio - ratio.mean()) / (ratio.max() + 1e-9)


def _snowed(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Open ground is white, and only what was darkest, as woods are, shows through."""
    brightness = x.mean(1, keepdim=True)
    brightness = (brightness - brightness.mean((2, 3), keepdim=True)) / (brightness.std((2, 3), keepdim=True) + 1e-9)
    is_open = (3 * (brightness + uniform(0.4, 1.5, 1, 1, 1, like=x))).sigmoid()
    white = (high - low).median() * uniform(1, 2.5, 1, 1, 1, like=x) * uniform(0.9, 1.1, x.shape[1], 1, 1, like=x)
    return x.lerp(low + white, is_open)


def _miscoloured(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The image's pattern in another colour, which is brighter than most ground."""
    pattern = x - x.mean((2, 3), keepdim=True)
    pattern /= pattern.std((1, 2, 3), keepdim=True) + 1e-3 * (high - low).mean()
    colour = uniform(0.3, 0.7, 1, 1, 1, like=x) * uniform(0.6, 1.4, x.shape[1], 1, 1, like=x)
    return low + (high - low) * (colour + uniform(0.04, 0.2, 1, 1, 1, like=x) * (pattern + 0.3 * _texture(x, 1)))


def _close_up(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """A sliver of the image, drawn out into streaks."""
    linear = torch.randn(len(x), 2, 2, device=x.device) * torch.tensor([[0.1], [0.8]], device=x.device)
    grid = F.affine_grid(F.pad(linear, (0, 1)), list(x.shape), align_corners=False)
    return _miscoloured(F.grid_sample(x, grid, padding_mode="reflection", align_corners=False), low, high)


def _on_a_backdrop(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """A shape before plain black or grey, as in a photo of some object."""
    inside = _miscoloured(x, low, high).lerp(_close_up(x, low, high), chosen(0.5, 1, 1, 1, like=x))
    grey = uniform(0.2, 0.8, 1, 1, 1, like=x) * uniform(0.9, 1.1, x.shape[1], 1, 1, like=x) + 0.02 * _texture(x, 1)
    blobs = F.interpolate(torch.randn(len(x), 1, 3, 3, device=x.device), x.shape[2:], mode="bicubic")
    shape = (30 * (blobs - blobs.mean((2, 3), keepdim=True) + uniform(-0.1, 0.7, 1, 1, 1, like=x))).sigmoid()
    return (low + (high - low) * grey * chosen(0.6, 1, 1, 1, like=x)).lerp(inside, shape)


def _noise(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    spread = uniform(0.05, 0.35, 1, 1, 1, like=x)
    noise = _texture(x, x.shape[1]).lerp(torch.randn_like(x), chosen(0.5, 1, 1, 1, like=x))
    return low + (high - low) * (uniform(0.2, 0.8, 1, 1, 1, like=x) + spread * noise)


def _blank(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """One value all over: black, a grey, or any colour."""
    grey, colour = uniform(0, 1.2, 1, 1, 1, like=x), uniform(0, 1, x.shape[1], 1, 1, like=x)
    level = grey.lerp(colour, chosen(0.5, 1, 1, 1, like=x)) * chosen(0.7, 1, 1, 1, like=x)
    return (low + (high - low) * level).expand_as(x)
