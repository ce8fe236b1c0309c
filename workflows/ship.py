"""The last step of a shipped model's recipe: python -m maf.workflows.ship NAME RUN DATA SHARE

It prunes the run by that share, and writes the package's three files. Training it further gained nothing.
"""

import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ..core.stored import open_model
from ..export import export
from ..imagery.options import ImageryOptions
from ..imagery.preprocessing import Preprocessor
from ..imagery.sources import FileSource
from ..models import weights
from ..runtime import shipped
from ..train import pruning, start
from ..train.config import RECIPES
from ..train.options import Recipe


def main(name: str, run: Path, data: Path, share: float) -> None:
    recipe = tomllib.loads((RECIPES / f"{name}.toml").read_text())
    model, paths = open_model(run), sorted(data.glob("train/*/*"))
    network, reader = weights.load(model), Preprocessor(model.card.inputs, ImageryOptions())

    def read(rows: np.ndarray) -> torch.Tensor:
        return torch.tensor(np.array([reader.model_input(FileSource(paths[row])) for row in rows]))

    pixels = pruning.sample_for(model.card, read, np.arange(len(paths)), Recipe(dehaze=0.35, mix=0.25))
    pruning.prune(network, pixels, share)
    out = Path(shipped.__file__).with_name(f"{name}.safetensors")
    weights.save(out, network, replace(start.as_pruned(model.card, network), notes=recipe["notes"]))
    export(out, out.with_suffix(".onnx"), data=data, overwrite=True)
    card = export(out.with_suffix(".onnx"), out.with_suffix(".int8.onnx"), precision="int8", data=data, overwrite=True)
    print(card.checks["gate"])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), float(sys.argv[4]))
