"""An image as it is under any atmosphere: the normalisation of `--haze-proof`.

Between Sentinel-2's two levels, each band changes by a gain and an offset. A visible band's pattern, in units of its
own spread, has neither. Its mean changes most in blue and green, and is dropped there; red's is kept, less what blue
says of its haze. Infrared has little haze, and its darkness tells water from fields, so it is kept, as a logarithm.
"""

import torch
from torch import Tensor, nn

from ..core.card import Inputs
from ..core.errors import UsageError

_LEAST_VARIANCE = 0.01  # Of a band's own. Below it lie noise and calm water, which are not blown up.
_USUAL_SPREAD = 0.6
_FALL_WITH_WAVELENGTH = 4.4
_BLUE, _RED, _INFRARED = 520, 600, 750
_DARKEST_INFRARED, _INFRARED_GAIN = 0.177, 1.6  # A share of its mean; and what gives its logarithm a spread near 1.


class HazeProof(nn.Module):
    """Takes and gives standardised images (batch, bands, rows, columns)."""

    direction: Tensor
    is_visible: Tensor
    keeps_mean: Tensor
    one_band: Tensor
    spread: Tensor

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        wavelengths = torch.tensor([band.nominal_wavelength or torch.nan for band in inputs.bands])
        if not wavelengths.min() < _BLUE or len(wavelengths) < 2:
            raise UsageError("--haze-proof needs a blue band, and each band's wavelength. Name them with --band-names.")
        self._bluest = int(wavelengths.argmin())
        mean, std = torch.tensor([(band.mean, band.std) for band in inputs.bands]).T
        change, is_visible = (wavelengths.min() / wavelengths) ** _FALL_WITH_WAVELENGTH / std, wavelengths < _INFRARED
        by_band = {
            "direction": (change / change[self._bluest]).nan_to_num(),
            "is_visible": is_visible,
            "keeps_mean": is_visible & (wavelengths > _RED),
            "spread": std / mean.maximum(std),
        }
        for name, values in by_band.items():
            self.register_buffer(name, values.float().view(-1, 1, 1), persistent=False)
        self._infrared = (~is_visible).nonzero().flatten().tolist()
        self.register_buffer("one_band", _INFRARED_GAIN * torch.eye(len(mean))[..., None, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean((2, 3), keepdim=True)
        pattern = x - mean
        gain = _USUAL_SPREAD / ((pattern * pattern).mean((2, 3), keepdim=True) + _LEAST_VARIANCE).sqrt()
        level = (mean - self.direction * mean[:, self._bluest, None]).tanh()  # The gain shows in very bright ground.
        result = pattern * (gain * self.is_visible) + level * self.keeps_mean
        for band in self._infrared:  # A logarithm is slow, and no other band needs one.
            logarithm = ((x[:, band, None] * self.spread[band] + 1).relu() + _DARKEST_INFRARED).log()
            result = result + logarithm * self.one_band[band]
        return result
