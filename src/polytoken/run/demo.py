"""One model trained on all five domains at once, with every domain in every batch."""

from collections.abc import Sequence
from dataclasses import dataclass

from polytoken.datasets.demo import DemoSet
from polytoken.run.fitting import fit_requests
from polytoken.run.request import Request

# A plot of terrain has 144 points, which a few small groups cover.
_SETTINGS = {"groups": 12, "neighbours": 16, "depth": 2, "batch_size": 16, "learning_rate": 2e-3, "dropout": 0.0}
_SETTINGS |= {"augment": False}  # digits and slopes depend on direction


@dataclass(frozen=True)
class DemoScore:
    examples: int
    accuracy: float
    chance: float  # of always answering the commonest training class


def train_shared_model(sets: Sequence[DemoSet], steps: int) -> dict[str, DemoScore]:
    """Return each domain's score on rows held out from training and validation."""
    requests = {
        demo.domain: Request(
            data={"x": demo.inputs, "y": demo.labels}, inputs={"x": demo.domain}, target="y", task="classification"
        )
        for demo in sets
    }
    runs = fit_requests(requests, _SETTINGS | {"steps": steps, "pooling": "mean", "cache": False}, workers=1)
    return {
        domain: DemoScore(
            run.report["examples"]["test"],
            *(run.report[key]["test"]["y"]["accuracy"] for key in ("scores", "baseline")),
        )
        for domain, run in runs.items()
    }
