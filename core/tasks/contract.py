"""The contract of a task. Training's half works on torch's tensors, and imports torch only when it is called."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .scores import Scores

if TYPE_CHECKING:
    from torch import Tensor

UNCERTAIN, UNFAMILIAR = "uncertain", "unfamiliar"


class Outputs(NamedTuple):
    """What a model gives, as float32. `unfamiliarity` has the shape of `probabilities` without the classes' axis.

    It is over 1 for an input that is far from all the training data, and None for a model that cannot tell.
    """

    probabilities: np.ndarray
    unfamiliarity: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: Sequence["Outputs"]) -> "Outputs":
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True) if arrays[0] is not None))

    def where(self, rows: slice) -> "Outputs":
        return Outputs(*(each[rows] for each in self if each is not None))

    @property
    def is_unfamiliar(self) -> np.ndarray:
        if self.unfamiliarity is None:
            return np.zeros_like(self.probabilities[:, 0], bool)
        return ~(self.unfamiliarity <= 1)  # An overflow is as far as can be.


class Results(NamedTuple):
    """`probabilities` is (inputs, classes), and the others (inputs,). Where `valid` is false, a row means nothing."""

    probabilities: np.ndarray
    valid: np.ndarray
    unfamiliar: np.ndarray

    @classmethod
    def empty(cls, inputs: int, classes: int) -> "Results":
        return cls(np.zeros((inputs, classes), np.float32), np.zeros(inputs, bool), np.zeros(inputs, bool))

    def set(self, places: Sequence[int] | np.ndarray, outputs: Outputs) -> None:
        self.probabilities[places], self.unfamiliar[places] = outputs.probabilities, outputs.is_unfamiliar
        self.valid[places] = True

    def where(self, places: np.ndarray) -> "Results":
        return Results(*(each[places] for each in self))


class Decisions(NamedTuple):
    """For each input: the answer, in the form of the task's targets, and how sure it is, from 0 to 1."""

    answers: np.ndarray
    confidence: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Decisions"]) -> "Decisions":
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


class ColumnChoice(NamedTuple):
    """Which columns the user asked for. Below `min_confidence`, the label is UNCERTAIN."""

    probabilities: bool = False
    top_k: int = 1
    min_confidence: float = 0


class Task(ABC):
    def __init__(self, classes: tuple[str, ...]) -> None:
        self.classes = classes

    # Targets and the loss.

    @abstractmethod
    def targets(self, labels: Sequence[str | None]) -> np.ndarray:
        """The right answers as numbers, one entry a label. None is an image with no label."""

    @abstractmethod
    def counts(self, targets: np.ndarray) -> np.ndarray:
        """How often each class occurs: (classes,)."""

    @abstractmethod
    def soft_targets(self, targets: "Tensor") -> "Tensor":
        """Targets as probabilities (images, classes), which can be mixed. An image with no label has zeros."""

    @abstractmethod
    def smoothed(self, soft_targets: "Tensor", amount: float) -> "Tensor":
        """Label smoothing."""

    @abstractmethod
    def loss(self, logits: "Tensor", soft_targets: "Tensor") -> "Tensor":
        """The negative log-likelihood of each image: (images,)."""

    @abstractmethod
    def activate(self, logits: "Tensor") -> "Tensor":
        """Logits to probabilities: the network's last step."""

    # Decoding and columns.

    @abstractmethod
    def decode(self, probabilities: np.ndarray) -> Decisions: ...

    @abstractmethod
    def withheld(self, decisions: Decisions, unfamiliar: np.ndarray) -> Decisions:
        """With no answer for these inputs. Their label is UNFAMILIAR, and they count as wrong."""

    @abstractmethod
    def labels(self, answers: np.ndarray) -> list[str]:
        """Answers or targets as text."""

    @abstractmethod
    def check_columns(self, choice: ColumnChoice) -> None:
        """Raise a UsageError for a choice that this model cannot give."""

    @abstractmethod
    def columns(self, results: Results, choice: ColumnChoice) -> dict[str, list[str] | np.ndarray]:
        """The result columns by name, `label` and `confidence` first: text as a list, and numbers as an array."""

    # Metrics and the gate.

    @abstractmethod
    def is_right(self, answers: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """One flag an input. The gate for FP16 and INT8 counts the flags that change."""

    @abstractmethod
    def score(self, decisions: Decisions, targets: np.ndarray) -> Scores: ...
