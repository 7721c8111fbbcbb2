"""How long and how fast to train."""

import math
from dataclasses import dataclass

LENGTHS = ("steps", "epochs", "minutes")


@dataclass(frozen=True, kw_only=True)
class Schedule:
    # The length is one of these three, or else as many epochs as `token_budget` buys, from 1 to `most_epochs`.
    steps: int | None = None
    epochs: float | None = None
    minutes: float | None = None
    patience: int | None = None  # stop after this many validations with no gain
    token_budget: int = 3_000_000
    most_epochs: int = 100
    batch_size: int = 32
    batch_tokens: int = 16_384  # a batch of long samples holds fewer than `batch_size`
    learning_rate: float = 2e-3
    core_rate: float | None = None  # AdamW's for the backbone and its pretrained encoders, in place of Muon
    weight_decay: float = 0.05
    averaging: float = 0.0  # the share of the steps over which the kept weights are a running mean
    precision: str = "auto"
    compile: bool | None = None  # by default on a GPU, for runs long enough to repay it
    seed: int = 0

    def __post_init__(self) -> None:
        for name in (
            *LENGTHS,
            "patience",
            "token_budget",
            "most_epochs",
            "batch_size",
            "batch_tokens",
            "learning_rate",
            "core_rate",
        ):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} must be a positive number, not {value!r}")
        if len(given := [name for name in LENGTHS if getattr(self, name) is not None]) > 1:
            raise ValueError(f"give either {given[0]} or {given[1]}")
        if not isinstance(self.seed, int) or self.seed < 0:
            raise ValueError(f"seed must be a whole number from 0 up, not {self.seed!r}")

    def count_steps(self, examples: int, tokens: int) -> int:
        """Return the steps for a training set of that many examples and tokens."""
        epochs = self.epochs or min(max(self.token_budget / tokens, 1), self.most_epochs)
        return self.steps or math.ceil(epochs * max(examples / self.batch_size, tokens / self.batch_tokens, 1))


def pace(step: int, steps: int) -> float:
    """Return the share of the peak learning rate: a short rise, then a straight fall to zero."""
    warmup = max(1, steps // 20)
    return min((step + 1) / warmup, (steps - step) / max(1, steps - warmup))
