"""Two classical models, for few labels or for sensors that ImageNet does not fit."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .backbones import new_head


class Perceptron(nn.Module):
    """Two hidden layers over the image, averaged down to about 8 × 8."""

    def __init__(self, bands: int, size: int, classes: int, width: int = 512) -> None:
        super().__init__()
        step = max(1, size // 8)
        self.pool = nn.AvgPool2d(step)
        layers = []
        for features in (bands * (size // step) ** 2, width):
            layers += [nn.Linear(features, width), nn.BatchNorm1d(width), nn.ReLU()]
        self.hidden = nn.Sequential(*layers)
        self.head = new_head(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.hidden(self.pool(x).flatten(1)))


class SparseCoder(nn.Module):
    """Self-taught learning: whiten patches, encode each as `argmin ‖x − Dh‖² + λ‖h‖₁`, pool, and classify.

    `centre`, `whitening` and `dictionary` (one atom a row) are learnt without labels, before the head is trained.
    """

    PATCH, STRIDE, ATOMS, PENALTY, STEPS = 6, 4, 128, 2.0, 30
    centre: Tensor
    whitening: Tensor
    dictionary: Tensor
    step: Tensor

    def __init__(self, bands: int, classes: int) -> None:
        super().__init__()
        values = bands * self.PATCH**2
        self.register_buffer("centre", torch.zeros(values))
        self.register_buffer("whitening", torch.eye(values))
        self.register_buffer("dictionary", torch.zeros(self.ATOMS, values))
        self.register_buffer("step", torch.ones(()))
        self.norm = nn.BatchNorm1d(2 * self.ATOMS + 2 * bands)
        self.head = new_head(2 * self.ATOMS + 2 * bands, classes)

    def set_dictionary(self, centre: Tensor, whitening: Tensor, dictionary: Tensor) -> None:
        self.centre.copy_(centre)
        self.whitening.copy_(whitening)
        self.dictionary.copy_(dictionary)
        self.step.copy_(1 / torch.linalg.matrix_norm(dictionary, 2) ** 2)

    def encode(self, x: Tensor, steps: int = STEPS) -> Tensor:
        """Images (batch, bands, rows, columns) to codes (batch, patches, atoms), by `steps` of FISTA."""
        filters = self.step * self.dictionary @ self.whitening
        shaped = filters.view(self.ATOMS, -1, self.PATCH, self.PATCH)
        drive = F.conv2d(x, shaped, -filters @ self.centre, self.STRIDE).flatten(2).transpose(1, 2)
        keep = torch.eye(self.ATOMS, device=x.device) - self.step * self.dictionary @ self.dictionary.T
        threshold = self.step * self.PENALTY / 2
        codes = ahead = drive - drive.minimum(threshold).maximum(-threshold)
        for done in range(1, steps):
            moved = ahead @ keep + drive
            codes, before = moved - moved.minimum(threshold).maximum(-threshold), codes
            ahead = codes + done / (done + 3) * (codes - before)
        return codes

    def forward(self, x: Tensor) -> Tensor:
        codes = self.encode(x)
        pooled = torch.cat([codes.clamp(min=0).mean(1), -codes.clamp(max=0).mean(1)], 1)
        # Whitening all but removes a patch's colour, which is much of what tells land covers apart.
        mean = x.mean((2, 3))
        spread = (x - mean[..., None, None]).abs().mean((2, 3))
        return self.head(self.norm(torch.cat([(pooled + 1e-3).sqrt(), mean, spread], 1)))
