"""The training loop: steps, an average of the weights, and a score after each epoch."""

import copy
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, distributed, nn

from ..core.console import duration, log, progress
from ..core.errors import MafError
from ..models.backbones import head_of
from ..models.network import Network
from ..models.patching import sites
from . import losses
from .augment import augment, dehaze, mix
from .hardware import Hardware
from .settings import Settings
from .store import Store

UNLABELLED = -1
_TEACHER_SHARE = 0.7
_EPOCHS_TO_OVERFIT = 10  # In a shorter run, crops and jitter only slow learning down.
_STEPS_BEFORE_ESTIMATE = 6
_PIXELS_TO_REPAY_FUSING = 3 * 10**8


@dataclass(frozen=True)
class Part:
    """One split: rows of the store, and the class of each or UNLABELLED."""

    rows: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Teacher:
    """`store` has the same rows as the student's, at the teacher's input size."""

    network: Network
    store: Store


class Trainer:
    """Trains `network`, and keeps in `average` the moving average of its weights, which is what gets scored and saved.

    All randomness is seeded from the run's seed and the epoch, so a resumed run repeats an unbroken one.
    """

    def __init__(
        self,
        network: Network,
        store: Store,
        training: Part,
        classes: int,
        settings: Settings,
        machine: Hardware,
        teacher: Teacher | None,
    ) -> None:
        assert settings.batch_size and settings.epochs
        self.network, self.store, self.training, self.classes = network, store, training, classes
        self.settings, self.machine, self.teacher = settings, machine, teacher
        for each in (network, *([teacher.network] if teacher else [])):
            each.to(machine.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(network).requires_grad_(False)
        self.half = machine.half_type(network, settings.precision)
        self.optimizer = _optimizer(network, settings)
        self.scaler = torch.GradScaler(machine.device.type, enabled=self.half == torch.float16)
        self.body = nn.parallel.DistributedDataParallel(network.body) if machine.world > 1 else network.body
        # Batches of nearly one size use every image, and none is too small for BatchNorm.
        images = len(training.rows)
        self.steps = min(math.ceil(images / settings.batch_size), images // (2 * machine.world))
        if not self.steps:
            raise MafError(f"{images} training images are too few for {machine.world} processes. Start fewer.")
        self.total = self.steps * settings.epochs
        for site in sites(network).values():
            site.fuse = images * settings.epochs * (settings.image_size or 0) ** 2 > _PIXELS_TO_REPAY_FUSING
        counts = np.bincount(training.labels[training.labels != UNLABELLED], minlength=classes).clip(1)
        weights = counts**-settings.balance
        self.class_weights = torch.tensor(weights / np.average(weights, weights=counts)).float().to(machine.device)
        self._moments: list[float] = []

    def epoch(self, number: int) -> float:
        """Train for epoch `number` (from 1), and return the mean loss."""
        order = np.random.default_rng([self.settings.seed, number]).permutation(len(self.training.rows))
        torch.manual_seed(hash((self.settings.seed, number, self.machine.rank)) % 2**63)
        self.network.train()
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train(self.settings.batch_norm != "frozen")
        total = torch.zeros((), device=self.machine.device)
        with progress(f"Epoch {number} of {self.settings.epochs}", len(order)) as advance:
            for step, batch in enumerate(np.array_split(order, self.steps), (number - 1) * self.steps):
                total += self.step(step, *self.load(batch[self.machine.rank :: self.machine.world]))
                advance(len(batch))
                self._estimate(step)
        if self.machine.world > 1:
            distributed.all_reduce(total)
        if not total.isfinite():
            raise MafError(f"The loss stopped being finite in epoch {number}. Train again with a lower --lr.")
        return float(total) / self.steps / self.machine.world

    def load(self, batch: np.ndarray) -> tuple[Tensor, Tensor, Tensor | None]:
        """The augmented input of the network's body; targets, which are zero where unlabelled; and the teacher's input.

        The teacher gets the same augmentation on pixels of its own size: resizing the student's would blur them.
        """
        if self.teacher is None:
            return *self._augmented(batch, self.network, self.store), None
        with torch.random.fork_rng(devices=[]):
            taught = self._augmented(batch, self.teacher.network, self.teacher.store)[0]
        return *self._augmented(batch, self.network, self.store), taught

    def _augmented(self, batch: np.ndarray, network: Network, store: Store) -> tuple[Tensor, Tensor]:
        settings, pixels = self.settings, self._pixels(store, self.training.rows[batch])
        if settings.dehaze:
            pixels = dehaze(pixels, store.inputs, settings.dehaze)
        x = augment(network.normalise(pixels), settings.augment, (settings.epochs or 0) >= _EPOCHS_TO_OVERFIT)
        labels = torch.from_numpy(self.training.labels[batch]).to(x.device, non_blocking=True)
        one_size = self.teacher is None or self.teacher.store is self.store  # CutMix's box differs between sizes.
        x, targets = mix(x, F.one_hot(labels + 1, self.classes + 1)[:, 1:].float(), settings.mix, one_size)
        return x.contiguous(memory_format=torch.channels_last), targets

    def step(self, step: int, x: Tensor, targets: Tensor, teacher_x: Tensor | None) -> Tensor:
        warm = self.settings.warmup * self.total
        rate = (
            (step + 1) / (warm + 1)
            if step < warm
            else (1 + math.cos(math.pi * (step - warm) / (self.total - warm))) / 2
        )
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate
        with torch.autocast(x.device.type, self.half, enabled=self.half is not None):
            logits, teacher = self.body(x), self.teacher and self.teacher.network
            taught = teacher.body(teacher_x).float() / teacher.temperature if teacher else None
        loss = self._loss(logits.float(), targets, taught)
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        span = max(1, min(self.settings.ema * self.total, (step + 1) / 4))
        with torch.no_grad():
            update = torch.optim.swa_utils.get_ema_multi_avg_fn(1 - 1 / span)
            update(list(self.average.parameters()), list(self.network.parameters()), None)
        return loss.detach()

    def _loss(self, logits: Tensor, targets: Tensor, taught: Tensor | None) -> Tensor:
        settings, labelled = self.settings, targets.sum(1, keepdim=True)
        smooth = targets / labelled.clamp(min=1e-6) * (1 - settings.smoothing) + settings.smoothing / self.classes
        if settings.loss == "bi-tempered":
            each = losses.bi_tempered(logits, smooth, settings.t1, settings.t2)
        else:
            each = losses.cross_entropy(logits, smooth)
        loss = (each * (targets @ self.class_weights)).mean()
        return loss if taught is None else torch.lerp(loss, losses.distillation(logits, taught).mean(), _TEACHER_SHARE)

    def _pixels(self, store: Store, rows: np.ndarray) -> Tensor:
        pixels = store.take(rows)
        if self.machine.device.type == "cuda":
            pixels = pixels.pin_memory().to(self.machine.device, non_blocking=True)
        return pixels

    def _batches(self, rows: np.ndarray) -> Iterator[Tensor]:
        count = max(1, len(rows) // (self.settings.batch_size or 1))
        return (
            self.network.normalise(self._pixels(self.store, batch))
            for batch in np.array_split(rows, count)
            if len(batch)
        )

    @torch.no_grad()
    def logits(self, rows: np.ndarray) -> Tensor:
        """The averaged network's logits in FP32, each image once however many processes there are."""
        if self.settings.batch_norm != "frozen":
            self._measure_batch_norm()
        self.average.eval()
        rank, world = self.machine.rank, self.machine.world
        logits = torch.zeros(len(rows), self.classes, device=self.machine.device)
        if len(mine := rows[rank::world]):
            logits[rank::world] = torch.cat([self.average.body(x) for x in self._batches(mine)])
        if world > 1:
            distributed.all_reduce(logits)
        return logits.cpu()

    def _measure_batch_norm(self) -> None:
        """Averaged weights need statistics of their own, and a short run has not settled any."""
        count = min(max(len(self.training.rows) // 16, 256), 2048)
        sample = np.random.default_rng(self.settings.seed).permutation(self.training.rows)[:count]
        with torch.autocast(self.machine.device.type, self.half, enabled=self.half is not None):
            torch.optim.swa_utils.update_bn(self._batches(sample), self.average.body)

    def _estimate(self, step: int) -> None:
        if len(self._moments) < _STEPS_BEFORE_ESTIMATE:
            self._moments.append(time.perf_counter())
            if len(self._moments) == _STEPS_BEFORE_ESTIMATE:
                scoring = 1.1 + 0.35 * min(1, 256 / len(self.training.rows))
                left = float(np.median(np.diff(self._moments))) * (self.total - step) * scoring
                log.info(f"This will take about {duration(left)}.")

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs to go on as if training had not stopped."""
        state = {f"network.{name}": value for name, value in self.network.state_dict().items()}
        state |= {f"average.{name}": value for name, value in self.average.state_dict().items()}
        for place, values in self.optimizer.state_dict()["state"].items():
            state |= {f"optimizer.{place}.{name}": value for name, value in values.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}

        self.network.load_state_dict(under("network."))
        self.average.load_state_dict(under("average."))
        saved = self.optimizer.state_dict()
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        for key, value in under("optimizer.").items():
            place, name = key.split(".")
            like = parameters[int(place)]  # The fused optimisers take a state to lie in memory as its weight does.
            laid_out = torch.empty_like(like).copy_(value) if value.shape == like.shape else value
            saved["state"].setdefault(int(place), {})[name] = laid_out
        self.optimizer.load_state_dict(saved)


def _optimizer(network: Network, settings: Settings) -> torch.optim.Optimizer:
    blends = {site.weights.requires_grad_(settings.maf_lr > 0) for site in sites(network).values()}
    head = set(network.get_submodule(head_of(network)).parameters())
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in network.parameters():
        peak = settings.maf_lr if parameter in blends else (settings.lr or 0) * (3 if parameter in head else 1)
        if parameter.requires_grad:
            groups.setdefault((peak, settings.weight_decay if parameter.ndim > 1 else 0), []).append(parameter)
    listed: list[dict[str, Any]] = [
        {"params": parameters, "peak": peak, "weight_decay": decay} for (peak, decay), parameters in groups.items()
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(listed, momentum=0.9, fused=True)
    return torch.optim.AdamW(listed, fused=True)
