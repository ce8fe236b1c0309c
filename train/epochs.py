"""The epochs of a run: each is trained, scored and saved, until the last or an early stop."""

import time
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F

from ..core.card import Card
from ..core.console import duration, log
from ..core.errors import MafError
from . import folder
from .loop import Part, Trainer
from .losses import fit_temperature

History = list[dict[str, float]]


def _is_best(balanced_accuracy: float, history: History, images: int) -> bool:
    """An earlier epoch stands only if it leads by more than three images: less is luck, and it is less trained."""
    top = max((row["val_balanced_accuracy"] for row in history), default=0)
    return balanced_accuracy >= top - min(3 / images, 0.03)


def fit(trainer: Trainer, validation: Part, card: Card, out: Path, resuming: bool) -> History:
    settings, labels = trainer.settings, torch.from_numpy(validation.labels)
    history: History = []
    if resuming:
        state, history = folder.load_progress(out)
        trainer.restore(state)
        log.info(f"Resuming after epoch {len(history)}.")
    for epoch in range(len(history) + 1, (settings.epochs or 0) + 1):
        reached = [row["val_balanced_accuracy"] for row in history]
        if 0 < settings.patience < len(reached) and max(reached[-settings.patience :]) <= max(
            reached[: -settings.patience]
        ):
            log.info(f"Stopping early: no gain in {settings.patience} epochs.")
            break
        began = time.perf_counter()
        loss, logits = trainer.epoch(epoch), trainer.logits(validation.rows)
        if not logits.isfinite().all():
            raise MafError(f"The network's outputs stopped being finite in epoch {epoch}. Try a lower --lr.")
        right = (logits.argmax(1) == labels).double()
        scores = {
            "train_loss": loss,
            "val_loss": F.cross_entropy(logits, labels),
            "val_accuracy": right.mean(),
            "val_balanced_accuracy": torch.stack([right[labels == label].mean() for label in labels.unique()]).mean(),
            "seconds": time.perf_counter() - began,
        }
        scores["saved"] = _is_best(float(scores["val_balanced_accuracy"]), history, len(labels))
        history.append(row := {"epoch": epoch} | {name: round(float(score), 6) for name, score in scores.items()})
        if not trainer.machine.rank:
            if row["saved"]:
                folder.save_best(out, trainer.average, replace(card, temperature=fit_temperature(logits, labels)))
            folder.save_progress(out, trainer.state(), history)
        log.info(f"Epoch {epoch}: loss {loss:.3f}, validation accuracy {right.mean():.2%}, {duration(row['seconds'])}.")
    return history
