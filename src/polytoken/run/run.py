"""`Run`: a trained model with all that it needs to read new input."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from polytoken.datasets.examples import Example, Reader, fields_of
from polytoken.datasets.tables import Table
from polytoken.datasets.targets import Target
from polytoken.files import as_path
from polytoken.models.generation import Sampling
from polytoken.models.model import Model
from polytoken.progress import Reporter
from polytoken.recipes.text import CONTEXT
from polytoken.run import storage
from polytoken.run.arguments import checked, texts
from polytoken.run.evaluation import evaluate_labelled, evaluate_text
from polytoken.run.generation import pieces_of_text, prompt_ids
from polytoken.run.hub import open_run
from polytoken.run.labelling import element_owners
from polytoken.run.queries import open_query
from polytoken.run.results import answer_columns, by_element, result_columns, with_own_columns
from polytoken.tokens import TokenSet
from polytoken.training.acceleration import choose_device
from polytoken.training.inference import infer
from polytoken.training.objectives import Supervised


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Run:
    models: tuple[Model, ...]  # several for an ensemble
    reader: Reader
    targets: tuple[Target, ...]
    context: int | None  # the tokens that a language model reads at once; None for any other run
    report: dict[str, Any]

    @property
    def model(self) -> Model:
        """The model; of an ensemble, the first."""
        return self.models[0]

    def __repr__(self) -> str:
        inputs = {spec.column: spec.domain for spec in self.reader.inputs}
        return f"Run(inputs={inputs}, tasks={self.report['tasks']})"

    def predict(self, x: Any, *, workers: int | None = None, quiet: bool = True) -> pd.DataFrame:
        """Return the input's own columns, `<target>_pred`, `<target>_prob` for classes, and `error`.

        An ensemble adds `<target>_std`, the spread among its models.

        `x` is a list of inputs, a table (a path, a DataFrame, dicts), or the `Path` of a folder or of one file.
        Every row keeps its place; one that cannot be read has no prediction, and the cause in `error`.
        """
        self._need_targets()
        table, examples, errors = self._read(x, workers, quiet, any(target.per_token for target in self.targets))

        def columns(batch: list[Example], predictions: list[np.ndarray]) -> dict[str, np.ndarray]:
            found: dict[str, np.ndarray] = {}
            for target, predicted in zip(self.targets, predictions, strict=True):
                own = answer_columns(target, predicted)
                found |= by_element(target, own, batch) if target.per_token else own
            return found

        # The first part names the columns even if no row can be read.
        empty = [np.empty((len(self.models), 0, *[t.outputs] * (t.classes is not None))) for t in self.targets]
        answered = Supervised(self.targets).predict(self.models, examples)
        parts = [columns([], empty), *(columns(*batch) for batch in answered)]
        return with_own_columns(x, table, result_columns(self.targets, parts, errors))

    def evaluate(
        self, data: Any, *, split_column: str | None = None, workers: int | None = None, quiet: bool = True
    ) -> dict[str, Any]:
        """Return the `scores` by target on labelled data, and the counts of `examples` and of `skipped` rows.

        `data` is what `fit` takes. Where it has splits, as folders or in `split_column`, only test rows are scored.
        """
        reporter = Reporter(quiet)
        if self.context is not None:
            return evaluate_text(self.model, self.reader, min(self.context, CONTEXT), data, split_column)
        self._need_targets()
        return evaluate_labelled(self.models, self.reader, self.targets, data, split_column, workers, reporter)

    def embed(self, x: Any, *, workers: int | None = None, quiet: bool = True) -> np.ndarray:
        """Return float32 vectors [rows, D] for what `predict` takes. An unreadable row is NaN, with a warning."""
        table, vectors, errors = self.embed_table(x, workers=workers, quiet=quiet)
        if failed := [row for row, error in enumerate(errors) if error]:
            first = table.explain(failed[0], str(errors[failed[0]]))
            warnings.warn(f"{len(failed):,} of {len(errors):,} vectors are NaN; the first is {first}", stacklevel=2)
        return vectors

    def embed_table(self, x: Any, *, workers: int | None, quiet: bool) -> tuple[Table, np.ndarray, list[str | None]]:
        """Return the rows of `x`, their vectors and each one's error."""
        table, examples, errors = self._read(x, workers, quiet)
        parts = [out.pooled.float().cpu().numpy() for _, out in infer(self.model, examples)]
        vectors = np.full((len(table), self.model.config.backbone.width), np.nan, np.float32)
        if parts:
            vectors[[error is None for error in errors]] = np.concatenate(parts)
        return table, vectors, errors

    def generate(
        self,
        prompt: str | Sequence[str] = "",
        *,
        max_new_tokens: int = 200,
        temperature: float = 0.8,
        top_k: int | None = None,
        top_p: float = 1.0,
        stop: str | Sequence[str] | None = None,
        seed: int | None = None,
        stream: bool = False,
    ) -> Any:
        """Return the continuation of `prompt`, without the prompt; for a list of prompts, a list.

        `temperature=0` always takes the likeliest token. The text ends before the first of the strings `stop`.
        With `stream`, returns an iterator over the pieces of one prompt's continuation, as they are made.
        """
        if self.context is None:
            raise ValueError("only a language model, or a run trained with objective='next', generates text")
        prompts, stops = texts("prompt", prompt), texts("stop", () if stop is None else stop)
        if "" in stops or (stream and not isinstance(prompt, str)):
            raise ValueError("a stop string cannot be empty" if "" in stops else "stream takes a single prompt")
        options = self.reader.options["text"]
        vocabulary = options["vocab"]
        sampling = Sampling(
            temperature=checked("temperature", temperature, float),
            top_k=checked("top_k", top_k, int | None),
            top_p=checked("top_p", top_p, float),
            banned=() if vocabulary.controls else (vocabulary.start, vocabulary.mask, vocabulary.separator),
        )
        count, seed = checked("max_new_tokens", max_new_tokens, int), checked("seed", seed, int | None)
        ids = prompt_ids(prompts, options, self.context)
        pieces = pieces_of_text(self.model.eval(), vocabulary, ids, count, self.context, sampling, stops, seed)
        if stream:
            return (piece for _, piece in pieces)
        found = [""] * len(prompts)
        for index, piece in pieces:
            found[index] += piece
        return found[0] if isinstance(prompt, str) else found

    def tokenize(self, x: Any) -> list[TokenSet]:
        """Return one sample as `self.model` was trained to read it. `x` is one input, or a dict by column."""
        table, reader = open_query(self.reader, [x])
        sample = next(reader.read(table, workers=1))
        if isinstance(sample, str):
            raise ValueError(sample)
        return sample

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        storage.save(as_path(folder), vars(self), overwrite)

    def _need_targets(self) -> None:
        if not self.targets:
            other = "embed, or train from it with init" if self.context is None else "generate or embed"
            raise ValueError(f"this run has no target: use {other}")

    def _read(
        self, x: Any, workers: int | None, quiet: bool, owners: bool = False
    ) -> tuple[Table, Iterator[Example], list[str | None]]:
        """Return the rows of `x`, a stream of the readable ones, and each row's error, which that stream fills in.

        With `owners`, an example's values are the token of each of its elements.
        """
        table, reader = open_query(self.reader, x)
        inputs = fields_of(table, reader.inputs)[0].cells if owners else []
        errors: list[str | None] = []

        def examples() -> Iterator[Example]:
            for row, sample in enumerate(Reporter(quiet).track(reader.read(table, workers), "Reading", len(table))):
                errors.append(sample if isinstance(sample, str) else None)
                if not isinstance(sample, str):
                    yield Example(sample, element_owners(inputs[row], sample[0]) if owners else ())

        return table, examples(), errors


def load(folder: str | os.PathLike[str], *, device: str | torch.device | None = None) -> Run:
    """Open a saved run, or a public model by its folder or its hub name, by default on a CUDA device if there is one.

    Nothing that is loaded is run as code.
    """
    run = Run(**open_run(folder))
    for model in run.models:
        model.to(choose_device(device))
    return run
