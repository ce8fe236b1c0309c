"""Timings from inside Python: python benchmarks/parts.py NAME ARGUMENT... prints one."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from maf.runtime import probes
from maf.runtime.backends.contract import Backend, RuntimeInfo
from maf.serve import Classifier, infer, map_scenes


def best_rate(count: int, work: Callable[[], Any], repeats: int = 3) -> float:
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return count / min(seconds)


def arrays_for(classifier: Classifier, count: int) -> np.ndarray:
    return np.resize(probes.probes(classifier.card.inputs), (count, *classifier.card.inputs.shape))


def backend(model: str, count: str, device: str = "cpu", name: str = "auto") -> float:
    """The limit of every job: the backend alone, on pixels that are ready."""
    from maf.export import gate

    classifier = Classifier(model, device=device, backend=name)
    running, pixels = classifier.backend(), arrays_for(classifier, int(count))
    return max(gate.run(running, pixels).images_a_second for _ in range(3))


def arrays(model: str, count: str) -> float:
    classifier = Classifier(model, device="cpu")
    pixels = arrays_for(classifier, int(count))
    return best_rate(len(pixels), lambda: classifier.predict(pixels), 3 if len(pixels) > 1 else 100)


def files(model: str, folder: str, device: str = "cpu", threads: str = "0") -> float:
    classifier = Classifier(model, device=device, threads=int(threads) or None)
    with tempfile.TemporaryDirectory() as scratch:
        done = [infer(classifier, folder, Path(scratch, "r.csv"), overwrite=True) for _ in range(2)]
    return max(each.files / each.seconds for each in done)


def reading(model: str, folder: str, threads: str) -> float:
    """Files to rows through a null backend, in the shape of a GPU's. It times the reading, and no model."""
    card = Classifier(model).card
    zeros = np.zeros((256, len(card.classes)), np.float32)
    null = Backend(RuntimeInfo("null", "cpu", "none"), 256, [lambda _: [zeros]] * int(threads))
    with mock.patch("maf.runtime.predictor.open_backend", lambda *_: null):
        return files(model, folder, "cpu", threads)


def scene(model: str, path: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        classifier = Classifier(model, device="cpu")
        done = [map_scenes(classifier, path, Path(scratch, "m.tif"), overwrite=True)[0] for _ in range(2)]
    return max(each.windows / each.seconds for each in done)


def decode(folder: str) -> int:
    """GDAL alone, on every core: each band of a product, whole."""
    import rasterio

    return sum(rasterio.open(path).read(1).size for path in sorted(Path(folder).glob("*.jp2")))


def vsicurl(model: str, url: str) -> str:
    """What a user would write: rasterio reads each block of three remote bands, and the same model takes its tiles."""
    import rasterio

    classifier, windows = Classifier(model, device="cpu"), 0
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", CPL_VSIL_CURL_USE_HEAD="NO"):
        bands = [rasterio.open(f"{url}/{name}.tif") for name in ("B04", "B03", "B02")]
        for _, block in bands[0].block_windows():
            values = np.stack([band.read(1, window=block) for band in bands], axis=2)
            picture = (values * (255 / 2750)).clip(0, 255).astype(np.uint8)
            corners = np.ndindex(len(picture) // 64, picture.shape[1] // 64)
            windows += len(classifier.predict([picture[64 * y :, 64 * x :][:64, :64] for y, x in corners]))
    return f"{windows} windows"


def step(run: str, batch: str, precision: str, device: str = "cpu") -> str:
    """A training step with MAF against one with ReLU, and augmenting as a share of it, in JSON."""
    from dataclasses import replace

    import torch

    from maf.models.network import build
    from maf.models.patching import sites
    from maf.train.hardware import use_hardware
    from maf.train.loading import Split
    from maf.train.loop import Trainer
    from maf.train.options import HardwareOptions, Recipe
    from maf.train.schedule import Schedule

    card, size = Classifier(run).card, int(batch)
    schedule = Schedule(epochs=1000, image_size=card.inputs.size, batch_size=size, lr=1e-4, batch_norm="trained")
    pixels = torch.tensor(np.resize(probes.probes(card.inputs), (size, *card.inputs.shape)))
    store, part = (
        mock.Mock(inputs=card.inputs, batch=lambda _: pixels.to(device)),
        Split(np.arange(size), np.arange(size) % 2),
    )
    with use_hardware(HardwareOptions().updated({"device": device, "precision": precision})) as hardware:
        forms = {}
        for name in ("ReLU", "MAF", "MAF fused"):
            plan = replace(card.architecture, activations=()) if name == "ReLU" else card.architecture
            trainer = Trainer(build(replace(card, architecture=plan)), store, part, Recipe(), schedule, hardware, None)
            for site in sites(trainer.network).values():
                site.fuse = name == "MAF fused"
            kept: dict[int, int] = {}

            def keep(tensor: torch.Tensor, kept: dict[int, int] = kept) -> torch.Tensor:
                kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
                return tensor

            loaded = trainer.load(part.rows)
            with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
                trainer.step(0, *loaded)
            forms[name] = trainer, sum(kept.values()) / 2**20, []
        for _ in range(8):
            for trainer, _, rates in forms.values():
                rates.append(best_rate(size, lambda trainer=trainer: float(trainer.step(1, *loaded)), 1))
        loading = max(rates) / best_rate(size, lambda: trainer.augmenter(loaded[1:], loaded[0]), 5)
    (relu, relu_memory), (plain, _), (fused, memory) = ((max(rates), kept) for _, kept, rates in forms.values())
    ratios = {"Time, fused": relu / fused, "With no compiler": relu / plain, "Memory kept": memory / relu_memory}
    return json.dumps({name: f"{ratio:.2f}×" for name, ratio in ratios.items()} | {"Augmenting": f"{loading:.1%}"})


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
