"""One model trained on all five domains at once, with every domain in every batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from polytoken.datasets.demo import DemoSet
from polytoken.layers.config import PRESETS
from polytoken.models.model import Model, ModelConfig
from polytoken.progress import QUIET, Reporter
from polytoken.recipes import get_recipe
from polytoken.registry import Layout
from polytoken.run.preparation import prepare_labelled
from polytoken.run.settings import resolve_settings
from polytoken.run.sources import open_source
from polytoken.training.acceleration import choose_device
from polytoken.training.loop import train
from polytoken.training.schedule import Schedule

# A plot of terrain has 144 points, which a few small groups cover.
_OPTIONS = {"points": {"groups": 12, "neighbours": 16}}


@dataclass(frozen=True)
class DemoScore:
    examples: int
    accuracy: float
    chance: float  # of always answering the commonest training class


def train_shared_model(sets: Sequence[DemoSet], steps: int, reporter: Reporter = QUIET) -> dict[str, DemoScore]:
    """Return each domain's score on rows held out from training and validation."""
    jobs, tests, outputs = {}, {}, {}
    layouts: dict[str, Layout] = {}
    for demo in sets:
        domain = demo.domain
        settings = resolve_settings({domain: get_recipe(domain)}, None, _OPTIONS.get(domain, {}))
        source = open_source({"x": demo.inputs, domain: demo.labels}, inputs={"x": domain}, targets=[domain])
        prepared = prepare_labelled(source, settings, "classification", 1, reporter)
        jobs[domain], tests[domain] = prepared.job(), prepared.examples["test"]
        layouts |= settings.layouts(prepared.reader)
        outputs[domain] = len(set(demo.labels))

    torch.manual_seed(0)
    config = ModelConfig(backbone=replace(PRESETS["tiny"], depth=2), layouts=layouts, outputs=outputs)
    model = Model(config).to(choose_device(None))
    train(model, list(jobs.values()), Schedule(steps=steps, batch_size=16), reporter)
    return {
        domain: DemoScore(
            examples=len(tests[domain]),
            accuracy=job.objective.score(model, tests[domain])[domain]["accuracy"],
            chance=job.objective.baseline(job.train, tests[domain])[domain]["accuracy"],
        )
        for domain, job in jobs.items()
    }
