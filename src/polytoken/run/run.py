"""`Run`: a trained model with all that it needs to read new input."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from polytoken.datasets.examples import Input, Reader
from polytoken.datasets.tables import Table
from polytoken.datasets.targets import Target
from polytoken.files import as_path
from polytoken.models.model import Model
from polytoken.progress import Reporter
from polytoken.recipes.text import CONTEXT
from polytoken.run import storage
from polytoken.run.answering import PART_ROWS, Answerer, Embeddings, answer_parts, choices_of, frames_of, vectors_of
from polytoken.run.arguments import texts
from polytoken.run.checks import get_check
from polytoken.run.evaluation import evaluate_rows, evaluate_text
from polytoken.run.explanation import Explanation, explain
from polytoken.run.generation import Sourced, create_writer
from polytoken.run.hub import open_run
from polytoken.run.prompts import as_questions, question_prompts, text_prompts
from polytoken.run.queries import open_query
from polytoken.tokens import TokenSet
from polytoken.training.acceleration import choose_device
from polytoken.training.objectives import Contrastive, Objective, Seq2Seq, Supervised
from polytoken.training.objectives.seq2seq import BEAMS, Answer

_NEW_TOKENS = 200


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Run:
    models: tuple[Model, ...]  # several for an ensemble
    reader: Reader
    targets: tuple[Target, ...]
    context: int | None  # the tokens that a language model reads at once; None for any other run
    answer: Answer | None = None  # what a seq2seq run writes
    aligned: bool = False  # a contrastive run reads each of its two inputs alone
    report: dict[str, Any]

    @property
    def model(self) -> Model:
        """The model; of an ensemble, the first."""
        return self.models[0]

    @property
    def sides(self) -> tuple[Input, ...]:
        """The two inputs of a contrastive run; none for any other."""
        return self.reader.inputs if self.aligned else ()

    def __repr__(self) -> str:
        inputs = {spec.column: spec.domain for spec in self.reader.inputs}
        return f"Run(inputs={inputs}, tasks={self.report['tasks']})"

    def predict(
        self, x: Any, *, classes: Sequence[str] | None = None, workers: int | None = None, quiet: bool = True
    ) -> pd.DataFrame:
        """Return the input's own columns, `<target>_pred`, `<target>_prob` for classes, and `error`.

        An ensemble adds `<target>_std`, the spread among its models. A contrastive run chooses for each of its first
        inputs among `classes`, which are read as its second.

        `x` is a list of inputs, a table (a path, a DataFrame, dicts), or the `Path` of a folder or of one file.
        Every row keeps its place; one that cannot be read has no prediction, and the cause in `error`.
        """
        (frame,) = self.predict_parts(x, rows=None, classes=classes, workers=workers, quiet=quiet)
        return frame

    def predict_parts(
        self,
        x: Any,
        *,
        rows: int | None = PART_ROWS,
        classes: Sequence[str] | None = None,
        workers: int | None = None,
        quiet: bool = True,
    ) -> Iterator[pd.DataFrame]:
        """Yield what `predict` returns, `rows` at a time. A table's file need not fit in memory."""
        if (classes is not None) != self.aligned:
            raise ValueError("a contrastive run, and no other, predicts from classes: name each, as its second input")
        if classes is not None:
            return self._choose(x, texts("classes", classes), rows, workers, quiet)
        answerer = Answerer(self.models, self.reader, self._objective())
        return frames_of(x, answer_parts(answerer, x, rows, workers, quiet), self.targets)

    def evaluate(
        self, data: Any, *, split_column: str | None = None, workers: int | None = None, quiet: bool = True
    ) -> dict[str, Any]:
        """Return the `scores` by target on labelled data, and the counts of `examples` and of `skipped` rows.

        `data` is what `fit` takes. Where it has splits, as folders or in `split_column`, only test rows are scored.
        """
        reporter = Reporter(quiet)
        if self.context is not None:
            return evaluate_text(self.model, self.reader, min(self.context, CONTEXT), data, split_column)
        return evaluate_rows(self.models, self.reader, self._objective(), data, split_column, workers, reporter)

    def embed(self, x: Any, *, input: str | None = None, workers: int | None = None, quiet: bool = True) -> np.ndarray:
        """Return float32 vectors [rows, D] for what `predict` takes. An unreadable row is NaN, with a warning.

        For a contrastive run, `x` is its first input, or the one whose column or domain `input` names.
        """
        table, vectors, errors = self.embed_table(x, input=input, workers=workers, quiet=quiet)
        if failed := [row for row, error in enumerate(errors) if error]:
            first = table.explain(failed[0], str(errors[failed[0]]))
            warnings.warn(f"{len(failed):,} of {len(errors):,} vectors are NaN; the first is {first}", stacklevel=2)
        return vectors

    def embed_parts(
        self, x: Any, *, rows: int = PART_ROWS, input: str | None = None, workers: int | None = None, quiet: bool = True
    ) -> Iterator[Embeddings]:
        """Yield the `vectors` of `embed`, `rows` at a time, with each row's `source` and `error`."""
        parts = answer_parts(self._embedder(input), x, rows, workers, quiet)
        return (Embeddings(vectors_of(a), list(map(table.where, range(len(table)))), a.errors) for table, a in parts)

    def embed_table(
        self, x: Any, *, input: str | None = None, workers: int | None, quiet: bool
    ) -> tuple[Table, np.ndarray, list[str | None]]:
        """Return the rows of `x`, their vectors and each one's error."""
        ((table, answers),) = answer_parts(self._embedder(input), x, None, workers, quiet)
        return table, vectors_of(answers), answers.errors

    def generate(
        self,
        prompt: Any = "",
        *,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float = 1.0,
        beams: int | None = None,
        stop: str | Sequence[str] | None = None,
        seed: int | None = None,
        stream: bool = False,
        verify: str | Callable[[str], object] | None = None,
        attempts: int = 16,
        memory: Any = None,
        recall: int = 3,
    ) -> Any:
        """Return the continuation of `prompt`, without the prompt; for a list of prompts, a list.

        The prompt of a seq2seq run is its input, or its inputs in order, as in `[Path("cat.jpg"), "Describe it."]`.

        Args:
            temperature: 0 always takes the likeliest token. By default 0.8, but a seq2seq run searches with 4 beams.
            stop: The text ends before the first of these strings.
            stream: Return an iterator over the pieces of one prompt's continuation, as they are made.
            verify: Sample up to `attempts` times until this function accepts the continuation, or until it and the
                prompt pass this named check: "smiles", "cad", "python" or another language.
            memory: Put the `recall` nearest items of this `Memory` before the prompt, and return (text, sources).
        """
        if self.context is None and self.answer is None:
            raise ValueError("only a language model, or a run with objective='next' or 'seq2seq', generates text")
        if self.answer and memory is not None:
            raise ValueError("only a language model takes a memory; a seq2seq run reads just its own inputs")
        asked, single = as_questions(self.reader, prompt) if self.answer else ([], isinstance(prompt, str))
        if stream and (not single or verify is not None or memory is not None or (beams or 1) != 1):
            raise ValueError("stream takes a single prompt, and no beams, verify or memory")
        if self.answer and (temperature, top_k, top_p, beams, verify) == (None, None, 1, None, None):
            temperature, beams = 0, 1 if stream else BEAMS
        writer = create_writer(
            self.model,
            self.reader.options["text"]["vocab"],
            self.context,
            count=(self.answer.longest if self.answer else _NEW_TOKENS) if max_new_tokens is None else max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            beams=beams,
            stop=stop,
            seed=seed,
        )
        if self.context is None:
            prompts = question_prompts(self.reader, asked, self.model.decoder is None)
            given, sources = [""] * len(prompts), list[Any]()
        else:
            given = texts("prompt", prompt)
            room = self.context - min(writer.count, self.context // 2)
            prompts, sources = text_prompts(given, self.reader.options["text"], self.context, memory, recall, room)
        if stream:
            return (piece for _, piece in writer.pieces(prompts))
        if verify is None:
            found: list[Any] = writer.texts(prompts)
        else:
            check, before = get_check(verify), given if isinstance(verify, str) else [""] * len(given)
            found = writer.checked_texts(prompts, lambda index, text: check(before[index] + text), attempts)
        found = found if memory is None else list(map(Sourced, found, sources))
        return found[0] if single else found

    def explain(
        self,
        x: Any,
        *,
        target: str | None = None,
        label: Any = None,
        token: int | None = None,
        passes: int | None = None,
    ) -> Explanation:
        """Return the attribution, attention and biases behind the answer for one input, or for a dict by column.

        Args:
            target: One of several targets; by default the first.
            label: The class, the next token or the written text to explain; by default the run's own choice.
            token: Whose answer to explain, where each token has one; by default the most unusual.
            passes: About how often the model reads the input. With fewer than its tokens, runs are hidden together.
        """
        return explain(self, x, target, label, token, passes)

    def side(self, input: str | None = None) -> "Run":
        """Return the run that embeds one input of a contrastive run, by default the first. Any other is itself."""
        if input is None and not self.aligned:
            return self
        inputs = self.sides or self.reader.inputs[: len(self.reader.inputs) == 1]
        named = [spec for spec in inputs if input == spec.column] or [s for s in inputs if input in (None, s.domain)]
        if not named:
            choices = f"choose from {', '.join(spec.column for spec in inputs)}" if inputs else "it reads all together"
            raise ValueError(f"this run has no input {input!r} to embed alone; {choices}")
        return replace(self, reader=replace(self.reader, inputs=(named[0],)), aligned=False)

    def tokenize(self, x: Any) -> list[TokenSet]:
        """Return one sample as `self.model` was trained to read it. `x` is one input, or a dict by column."""
        table, reader = open_query(self.reader, [x])
        sample = next(reader.read(table, workers=1))
        if isinstance(sample, str):
            raise ValueError(sample)
        return sample

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        storage.save(as_path(folder), vars(self), overwrite)

    def _objective(self) -> Objective:
        if self.answer:
            return Seq2Seq(self.answer, self.reader.options["text"]["vocab"], self.model.decoder is not None)
        if self.aligned:
            return Contrastive([spec.column for spec in self.sides])
        if not self.targets:
            other = "embed, or train from it with init" if self.context is None else "generate or embed"
            raise ValueError(f"this run has no target: use {other}")
        return Supervised(self.targets)

    def _embedder(self, input: str | None) -> Answerer:
        return Answerer(self.models[:1], self.side(input).reader)

    def _choose(
        self, x: Any, classes: list[str], rows: int | None, workers: int | None, quiet: bool
    ) -> Iterator[pd.DataFrame]:
        if len(set(classes)) < max(len(classes), 2):
            raise ValueError("classes must be two or more, all different")
        second = self.sides[1].column
        _, choices, causes = self.embed_table(classes, input=second, workers=1, quiet=True)
        for name, cause in zip(classes, causes, strict=True):
            if cause:
                raise ValueError(f"the class {name!r} cannot be read: {cause}")
        parts = answer_parts(self._embedder(None), x, rows, workers, quiet)
        return frames_of(x, ((table, choices_of(found, second, classes, choices)) for table, found in parts), ())


def load(folder: str | os.PathLike[str], *, device: str | torch.device | None = None) -> Run:
    """Open a saved run or a public model, by its folder or its hub name, by default on a CUDA device if there is one.

    Nothing that is loaded is run as code.
    """
    run = Run(**open_run(folder))
    for model in run.models:
        model.to(choose_device(device))
    return run
