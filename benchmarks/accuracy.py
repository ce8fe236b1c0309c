"""The accuracy figures of the docs: python benchmarks/accuracy.py DATA WORK [EXPERIMENT...]

DATA holds eurosat-rgb, eurosat-ms and maize, unpacked. Runs stay in WORK, so a stopped experiment goes on.
"""

import logging
import random
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import torch

from maf.core.tables import csv_bytes
from maf.datasets.examples import Example, across_classes
from maf.datasets.labels import read_labels
from maf.models import MAF
from maf.models.branches import plain
from maf.serve import evaluate
from maf.train import train
from maf.workflows import study
from maf.workflows.findings import Arm, paired

DATA, WORK = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
COMMON = {"threads": torch.get_num_threads()}
SHORT = COMMON | {"image_size": 64, "epochs": 3}
SEEDS = 5
SUBSETS = ["sigmoid,relu,mish", "relu,tanh", "leaky_relu,mish", "relu,leaky_relu,sigmoid,tanh,mish"]


def table(name: str, examples: list[Example]) -> Path:
    WORK.mkdir(parents=True, exist_ok=True)
    rows = [(example.path, example.label, example.split) for example in examples]
    (WORK / f"{name}.csv").write_bytes(csv_bytes([("path", "label", "split"), *rows]))
    return WORK / f"{name}.csv"


def eurosat(each: int | None, wrong: float = 0) -> Path:
    """`each` training tiles a class. Of val, 200 validate and 2,000 test. A share `wrong` of the labels that training
    sees, those of validation too, are drawn at random."""
    every, chance = read_labels(DATA / "eurosat-rgb"), random.Random(0)
    training = [example for example in every if example.split == "train"]
    training = across_classes(training, 10 * each) if each else training
    held = across_classes([example for example in every if example.split == "val"], 2200)
    labels = sorted({example.label for example in every})
    seen = [replace(e, label=chance.choice(labels)) if chance.random() < wrong else e for e in training + held[:200]]
    return table(f"eurosat-{each}-{wrong}", [*seen, *(replace(e, split="test") for e in held[200:])])


def with_test_split(name: str, share: float, fold: int = 0) -> Path:
    """Each `fold` tests on other images."""
    every = read_labels(DATA / name)
    random.Random(0).shuffle(every)
    splits = ["test" if at // (share * len(every)) == fold else "train" for at in range(len(every))]
    return table(f"{name}-{share}-{fold}", [replace(e, split=split) for e, split in zip(every, splits, strict=True)])


def scored(data: Path, name: str, **options: Any) -> float:
    run = train(data, WORK / name, resume=True, report=False, **COMMON | options)
    scores = evaluate(run.folder, data, threads=COMMON["threads"])
    error = scores.expected_calibration_error
    print(f"{name}: {scores.accuracy:.2%} of {scores.images:,}, calibration error {error:.3f}", flush=True)
    return scores.accuracy


def compared(name: str, data: Path, **options: Any) -> None:
    found = study(data, WORK / name, **SHORT | {"seeds": SEEDS} | options)
    print(f"{name}\n{found.table()}", flush=True)


def paper() -> None:
    for name, data in (("study-maize", with_test_split("maize", 0.3)), ("study-eurosat", eurosat(100))):
        compared(name, data, models=["resnet18", "resnet34", "resnet50"])
        compared(name, data, activations=SUBSETS)


def where() -> None:
    uniform, faster = {"maf_init": "uniform"}, {"maf_lr": 0.05}
    control = {"activations": "none", "lr": 0.0005}  # Is a gain more than that of taking larger steps?
    variants = [faster, uniform, uniform | {"maf_lr": 0}, {"placement": "all"}, control]
    compared("study-eurosat", eurosat(100), variants=variants)
    compared("study-maize", with_test_split("maize", 0.3), variants=[control])
    compared("study-longer", eurosat(100), epochs=12, seeds=3, variants=[uniform])
    compared("study-few-labels", eurosat(10), epochs=10)
    compared("study-small", eurosat(100), stages=2, variants=[control | {"lr": 0.002}])
    compared("study-untrained", eurosat(100), weights="none", stages=2, image_size=32, epochs=6)


class PerChannel(MAF):
    """A blend for each channel, which the product does not offer: this is the experiment that says why."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.weights = torch.nn.Parameter(self.weights.detach().repeat_interleave(512))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return plain(x, self.weights.view(-1, 512, 1, 1)[:, : x.shape[1]], self.activations)


def per_channel() -> None:
    data = eurosat(100)
    relu = [
        scored(data, f"study-eurosat/runs/resnet18-plain_ReLU-seed{s}", activations="none", seed=s, **SHORT)
        for s in range(SEEDS)
    ]
    with mock.patch("maf.models.patching.MAF", PerChannel):
        each = [scored(data, f"per-channel-{seed}", seed=seed, batch_norm="trained", **SHORT) for seed in range(SEEDS)]
    print(
        "per channel, points from ReLU and interval:", paired(Arm("", "", tuple(each), 0), Arm("", "", tuple(relu), 0))
    )


def noise() -> None:
    variants = [{"loss": "bi-tempered"}, {"loss": "bi-tempered", "t1": 0.2}]
    compared("study-noise", eurosat(50, wrong=0.4), activations=["none"], variants=variants, epochs=15, seeds=3)


def baselines() -> None:
    for each in (10, 100, None):
        for model in ("mlp", "sparse-coding", "resnet18"):
            spare = {"unlabeled": DATA / "eurosat-rgb/train"} if model == "sparse-coding" and each else {}
            epochs = {"epochs": 3} if each is None and model != "mlp" else {"epochs": 10} if each == 100 else {}
            scored(eurosat(each), f"{model}-{each or 'all'}", model=model, **spare, **epochs)


def thirteen_bands() -> None:
    for model in ("mlp", "sparse-coding", "resnet18"):
        each = [scored(with_test_split("eurosat-ms", 0.25, n), f"13-bands-{model}-{n}", model=model) for n in range(4)]
        print(f"13 bands, {model}: {fmean(each):.2%}", flush=True)


def maize() -> None:
    each = [scored(with_test_split("maize", 0.2, fold), f"default-maize-{fold}") for fold in range(3)]
    print(f"maize: {fmean(each):.2%}", flush=True)


def batch_norm() -> None:
    compared("study-few-labels", eurosat(10), epochs=10, variants=[{"activations": "none", "batch_norm": "frozen"}])


def distillation() -> None:
    data = DATA / "eurosat-rgb"
    scored(data, "teacher", **SHORT)
    scored(data, "student", model="efficientnet_b0", stages=2, image_size=64, epochs=5, teacher=WORK / "teacher")


def spatial() -> None:
    for split in ("random", "spatial"):
        options = {"split_by": split, "val_fraction": 0.25, "model": "mobilenetv3_small_100", "stages": 3}
        run = train(DATA / "eurosat-rgb/labels.csv", WORK / split, resume=True, report=False, **SHORT | options)
        print(f"{split} split: {run.history[-1]['val_accuracy']:.2%}", flush=True)


EXPERIMENTS = [paper, where, per_channel, noise, baselines, thirteen_bands, maize, batch_norm, distillation, spatial]

if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("maf").setLevel(logging.INFO)
    for experiment in EXPERIMENTS:
        if experiment.__name__ in (sys.argv[3:] or [experiment.__name__]):
            experiment()
