"""The unlabelled half of self-taught learning: ZCA whitening and a dictionary, from image patches."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.decomposition import MiniBatchDictionaryLearning

from ..core.console import log
from ..core.errors import MafError
from ..core.files import write
from ..models.baselines import SparseCoder
from ..models.network import Network
from .store import Store

_PATCHES, _IMAGES, _MOST_BANDS = 20_000, 2000, 32
_NOISE = 0.01  # Added to each variance before whitening, so that noise is not raised to the level of signal.


def learn_dictionary(network: Network, store: Store, rows: np.ndarray, seed: int, drawing: Path | None) -> None:
    """Give the network's coder its dictionary, and draw the atoms into the PNG file `drawing`."""
    coder, random = network.body, np.random.default_rng(seed)
    assert isinstance(coder, SparseCoder)
    if len(network.mean) > _MOST_BANDS:
        raise MafError(f"Sparse coding takes up to {_MOST_BANDS} bands. Choose some with --bands.")
    rows = random.permutation(rows)[:_IMAGES]
    sampled = []
    for row in rows:
        every = F.unfold(network.normalise(store.take([row])), coder.PATCH, stride=2)[0].T.numpy()
        sampled.append(every[random.integers(len(every), size=_PATCHES // len(rows))])
    patches = np.concatenate(sampled).astype(np.float64)
    log.info(f"Learning {coder.ATOMS} atoms from {len(patches):,} patches of {len(rows):,} images.")

    centre = patches.mean(axis=0)
    variances, directions = np.linalg.eigh(np.cov(patches, rowvar=False))
    whitening = directions / np.sqrt(variances.clip(0) + _NOISE) @ directions.T
    # scikit-learn halves the squared error, so its penalty is half of ours.
    options: dict[str, Any] = {"alpha": coder.PENALTY / 2, "max_iter": 3, "fit_algorithm": "cd", "random_state": seed}
    learner = MiniBatchDictionaryLearning(coder.ATOMS, **options)
    with warnings.catch_warnings(action="ignore"):  # A code that is not quite converged does no harm here.
        atoms = learner.fit((patches - centre) @ whitening).components_
    coder.set_dictionary(*(torch.tensor(values, dtype=torch.float32) for values in (centre, whitening, atoms)))
    if drawing:
        write(drawing, _drawn(atoms.reshape(coder.ATOMS, -1, coder.PATCH, coder.PATCH)))


def _drawn(atoms: np.ndarray, across: int = 16) -> bytes:
    """A sheet of the atoms' first three bands, each stretched around grey."""
    shown = atoms[:, [0, 1, 2] if atoms.shape[1] > 2 else [0] * 3]
    shown = 0.5 + shown / (2 * np.abs(shown).max(axis=(1, 2, 3), keepdims=True) + 1e-12)
    framed = np.pad(shown, ((0, 0), (0, 0), (0, 1), (0, 1)), constant_values=1)
    sheet = framed.reshape(-1, across, *framed.shape[1:]).transpose(0, 3, 1, 4, 2)
    sheet = sheet.reshape(sheet.shape[0] * sheet.shape[1], -1, 3)
    content = io.BytesIO()
    Image.fromarray((255 * sheet.repeat(7, 0).repeat(7, 1)).astype(np.uint8)).save(content, "png")
    return content.getvalue()
