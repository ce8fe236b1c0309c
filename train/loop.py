"""The training loop: steps, an average of the weights, and a score after each epoch."""

import copy
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from ..core.console import duration, log, progress
from ..core.errors import MafError
from ..models.backbones import head_of
from ..models.network import Network
from ..models.patching import sites
from . import losses
from .augment import augment, dehaze, mix
from .hardware import Hardware
from .loading import Split, Teacher
from .options import Recipe
from .schedule import Schedule
from .store import Store

_TEACHER_SHARE = 0.7
_EPOCHS_TO_OVERFIT = 10  # In a shorter run, crops and jitter only slow learning down.
_STEPS_BEFORE_ESTIMATE = 6
_PIXELS_TO_REPAY_FUSING = 3 * 10**8


class Trainer:
    """Trains `network`, and keeps in `average` the moving average of its weights, which is what gets scored and saved.

    All randomness is seeded from the run's seed and the epoch, so a resumed run repeats an unbroken one.
    """

    def __init__(
        self,
        network: Network,
        store: Store,
        training: Split,
        recipe: Recipe,
        schedule: Schedule,
        hardware: Hardware,
        teacher: Teacher | None,
    ) -> None:
        self.network, self.task, self.store, self.training = network, network.task, store, training
        self.recipe, self.schedule, self.hardware, self.teacher = recipe, schedule, hardware, teacher
        for each in (network, *([teacher.network] if teacher else [])):
            each.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = copy.deepcopy(network).requires_grad_(False)
        self.half = hardware.half_type(network)
        self.precision = str(self.half or torch.float32).removeprefix("torch.")
        self.optimizer = _optimizer(network, recipe, schedule.lr)
        self.scaler = torch.GradScaler(hardware.device.type, enabled=self.half == torch.float16)
        self.body = nn.parallel.DistributedDataParallel(network.body) if hardware.world > 1 else network.body
        # Batches of nearly one size use every image, and none is too small for BatchNorm.
        images = len(training.rows)
        self.steps = min(math.ceil(images / schedule.batch_size), images // (2 * hardware.world))
        if not self.steps:
            raise MafError(f"{images} training images are too few for {hardware.world} processes. Start fewer.")
        self.total = self.steps * schedule.epochs
        for site in sites(network).values():
            site.fuse = images * schedule.epochs * schedule.image_size**2 > _PIXELS_TO_REPAY_FUSING
        counts = self.task.counts(training.targets).clip(1)
        weights = counts**-recipe.balance
        self.class_weights = torch.tensor(weights / np.average(weights, weights=counts)).float().to(hardware.device)
        self._moments: list[float] = []

    def epoch(self, number: int) -> float:
        """Train for epoch `number` (from 1), and return the mean loss."""
        order = np.random.default_rng([self.recipe.seed, number]).permutation(len(self.training.rows))
        torch.manual_seed(hash((self.recipe.seed, number, self.hardware.rank)) % 2**63)
        self.network.train()
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train(self.schedule.batch_norm != "frozen")
        total = torch.zeros((), device=self.hardware.device)
        with progress(f"Epoch {number} of {self.schedule.epochs}", len(order)) as advance:
            for step, batch in enumerate(np.array_split(order, self.steps), (number - 1) * self.steps):
                total += self.step(step, *self.load(batch[self.hardware.rank :: self.hardware.world]))
                advance(len(batch))
                self._estimate(step)
        if self.hardware.world > 1:
            distributed.all_reduce(total)
        if not total.isfinite():
            raise MafError(f"The loss stopped being finite in epoch {number}. Train again with a lower --lr.")
        return float(total) / self.steps / self.hardware.world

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
        recipe, pixels = self.recipe, self._pixels(store, self.training.rows[batch])
        if recipe.dehaze:
            pixels = dehaze(pixels, store.inputs, recipe.dehaze)
        x = augment(network.normalise(pixels), recipe.augment, self.schedule.epochs >= _EPOCHS_TO_OVERFIT)
        targets = torch.from_numpy(self.training.targets[batch]).to(x.device, non_blocking=True)
        one_size = self.teacher is None or self.teacher.store is self.store  # CutMix's box differs between sizes.
        x, targets = mix(x, self.task.soft_targets(targets), recipe.mix, one_size)
        return x.contiguous(memory_format=torch.channels_last), targets

    def step(self, step: int, x: Tensor, targets: Tensor, teacher_x: Tensor | None) -> Tensor:
        rate = _warm_up_then_cosine(step, self.total, self.recipe.warmup)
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
        span = max(1, min(self.recipe.ema * self.total, (step + 1) / 4))
        with torch.no_grad():
            update = torch.optim.swa_utils.get_ema_multi_avg_fn(1 - 1 / span)
            update(list(self.average.parameters()), list(self.network.parameters()), None)
        return loss.detach()

    def _loss(self, logits: Tensor, targets: Tensor, taught: Tensor | None) -> Tensor:
        smoothed = self.task.smoothed(targets, self.recipe.smoothing)
        if self.recipe.loss == "bi-tempered":
            each = losses.bi_tempered(logits, smoothed, self.recipe.t1, self.recipe.t2)
        else:
            each = self.task.loss(logits, smoothed)
        loss = (each * (targets @ self.class_weights)).mean()
        if taught is None:
            return loss
        return torch.lerp(loss, losses.distillation(self.task, logits, taught).mean(), _TEACHER_SHARE)

    def _pixels(self, store: Store, rows: np.ndarray) -> Tensor:
        pixels = store.take(rows)
        if self.hardware.device.type == "cuda":
            pixels = pixels.pin_memory().to(self.hardware.device, non_blocking=True)
        return pixels

    def _batches(self, rows: np.ndarray) -> Iterator[Tensor]:
        count = max(1, len(rows) // self.schedule.batch_size)
        return (
            self.network.normalise(self._pixels(self.store, batch))
            for batch in np.array_split(rows, count)
            if len(batch)
        )

    @torch.no_grad()
    def logits(self, rows: np.ndarray) -> Tensor:
        """The averaged network's logits in FP32, each image once however many processes there are."""
        self.average.eval()
        rank, world = self.hardware.rank, self.hardware.world
        logits = torch.zeros(len(rows), len(self.task.classes), device=self.hardware.device)
        if len(mine := rows[rank::world]):
            logits[rank::world] = torch.cat([self.average.body(x) for x in self._batches(mine)])
        if world > 1:
            distributed.all_reduce(logits)
        return logits.cpu()

    def settle_batch_norm(self) -> None:
        """Averaged weights need statistics of their own, and a short run has not settled any."""
        if self.schedule.batch_norm == "frozen":
            return
        count = min(max(len(self.training.rows) // 16, 256), 2048)
        sample = np.random.default_rng(self.recipe.seed).permutation(self.training.rows)[:count]
        with torch.autocast(self.hardware.device.type, self.half, enabled=self.half is not None):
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


def _warm_up_then_cosine(step: int, steps: int, warmup: float) -> float:
    """The share of the peak rate."""
    climbing = warmup * steps
    if step < climbing:
        return (step + 1) / (climbing + 1)
    return (1 + math.cos(math.pi * (step - climbing) / (steps - climbing))) / 2


def _optimizer(network: Network, recipe: Recipe, lr: float) -> torch.optim.Optimizer:
    blends = {site.weights.requires_grad_(recipe.maf_lr > 0) for site in sites(network).values()}
    head = set(network.get_submodule(head_of(network)).parameters())
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in network.parameters():
        peak = recipe.maf_lr if parameter in blends else lr * (3 if parameter in head else 1)
        if parameter.requires_grad:
            groups.setdefault((peak, recipe.weight_decay if parameter.ndim > 1 else 0), []).append(parameter)
    listed: list[dict[str, Any]] = [
        {"params": parameters, "peak": peak, "weight_decay": decay} for (peak, decay), parameters in groups.items()
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(listed, momentum=0.9, fused=True)
    return torch.optim.AdamW(listed, fused=True)
