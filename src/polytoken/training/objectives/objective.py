"""What the loop asks of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from torch import Tensor

from polytoken.datasets.examples import Example
from polytoken.datasets.targets import Target
from polytoken.models.model import Model, Output
from polytoken.training.metrics import Metrics

Scores = dict[str, Metrics]  # by target


class Objective(ABC):
    kind: ClassVar[str]  # as `fit` names it
    targets: Sequence[Target] = ()
    label_smoothing: float = 0.0

    def scoped(self, scope: str) -> "Objective":
        """Return the same with `scope` before its heads' names, where several data sets share a model."""
        return self

    @property
    def outputs(self) -> dict[str, int]:
        """The heads that the model needs, and their sizes."""
        return {}

    def start(self, model: Model) -> None:  # noqa: B027
        """Set the heads of a model that has not trained yet."""

    def pose(self, example: Example, rng: np.random.Generator) -> Example:
        """Return `example` as the question of one training step."""
        return example

    def samples(self, example: Example) -> list[Example]:
        """Return what the backbone reads of `example`."""
        return [example]

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Return each thing that is learnt, and how."""

    @abstractmethod
    def loss(
        self, model: Model, out: Output, examples: Sequence[Example], whole: Sequence[Example] | None = None
    ) -> Tensor:
        """Return the mean loss of `examples`; or, if they are a share of the batch `whole`, their part of its mean."""

    @abstractmethod
    def score(self, model: Model, examples: Sequence[Example]) -> Scores: ...

    def final_score(self, models: Sequence[Model], examples: Sequence[Example]) -> Scores:
        """Score a finished run, in ways that may cost too much for each validation."""
        return self.score(models[0], examples)

    @abstractmethod
    def baseline(self, train: Sequence[Example], examples: Sequence[Example]) -> Scores:
        """Score the best guess that ignores the input."""

    @abstractmethod
    def shortfall(self, scores: Scores) -> float:
        """Reduce scores to one number, lower for a better model."""
