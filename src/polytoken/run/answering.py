"""Answering for the rows of a table of any length, a part at a time."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from polytoken.datasets.examples import Example, Reader, fields_of
from polytoken.datasets.tables import Table
from polytoken.datasets.targets import Target
from polytoken.models.model import Model
from polytoken.progress import Reporter
from polytoken.registry import get_domain
from polytoken.run.arguments import checked
from polytoken.run.labelling import element_owners
from polytoken.run.queries import open_query
from polytoken.run.results import answer_columns, by_element, result_columns, with_own_columns
from polytoken.tokens import TokenSet
from polytoken.training.inference import infer
from polytoken.training.objectives import Objective, Seq2Seq, Supervised
from polytoken.training.objectives.contrastive import SHARPNESS
from polytoken.workers import check_workers, in_workers

PART_ROWS = 8192
# No batch spans two jobs, so the last digits of an answer do not depend on which process gave it.
_CPU_JOB_ROWS, _ACCELERATOR_JOB_ROWS = 256, PART_ROWS
_JOBS_A_WORKER = 8  # with fewer, one worker's last job keeps the others waiting
_MOST_COPIED_WEIGHTS = 2**23
_WORTH_WORKERS_SECONDS = 5.0

Columns = dict[str, np.ndarray]  # a row for each example


class Answers(NamedTuple):
    batches: list[Columns]
    errors: list[str | None]  # by row; those with None are the examples


class Embeddings(NamedTuple):
    vectors: np.ndarray  # [rows, D] float32; NaN for a row that cannot be read
    source: list[str]  # each row's place in the table, or its file
    error: list[str | None]


@dataclass(frozen=True)
class Answerer:
    """All that a process needs to turn rows into answers."""

    models: Sequence[Model]
    reader: Reader
    objective: Objective | None = None  # None gives vectors

    def __call__(self, rows: Table, samples: Iterable[list[TokenSet] | str] | None = None) -> Answers:
        per_token = self.objective is not None and any(target.per_token for target in self.objective.targets)
        inputs = fields_of(rows, self.reader.inputs)[0].cells if per_token else []
        errors: list[str | None] = []

        def examples() -> Iterator[Example]:
            for row, sample in enumerate(self.reader.read(rows, workers=1) if samples is None else samples):
                errors.append(sample if isinstance(sample, str) else None)
                if not isinstance(sample, str):
                    yield Example(sample, element_owners(inputs[row], sample[0]) if per_token else ())

        return Answers(list(self._columns(examples())), errors)

    def _columns(self, examples: Iterator[Example]) -> Iterator[Columns]:
        """Yield each batch's answers. The first names the columns even if no row can be read."""
        objective, model = self.objective, self.models[0]
        if isinstance(objective, Seq2Seq):
            yield {f"{objective.answer.name}_pred": np.array(list(objective.write(model, examples)), object)}
        elif isinstance(objective, Supervised):
            shapes = [(len(self.models), 0, *[t.outputs] * (t.classes is not None)) for t in objective.targets]
            for batch, each in chain([([], list(map(np.empty, shapes)))], objective.predict(self.models, examples)):
                found: Columns = {}
                for target, predicted in zip(objective.targets, each, strict=True):
                    own = answer_columns(target, predicted)
                    found |= by_element(target, own, batch) if target.per_token else own
                yield found
        else:
            yield {"vector": np.empty((0, model.config.backbone.width), np.float32)}
            yield from ({"vector": out.pooled.float().cpu().numpy()} for _, out in infer(model, examples))


def answer_parts(
    answerer: Answerer, x: Any, rows: int | None, workers: int | None, quiet: bool
) -> Iterator[tuple[Table, Answers]]:
    """Yield parts of `rows` rows with their answers; for None, one of the whole input. There is always a first."""
    rows = checked("rows", rows, int | None, least=1)
    if workers is not None:
        check_workers(workers)
    table, reader = open_query(answerer.reader, x, on_disk=rows is not None)
    answerer, count = Answerer(answerer.models, reader, answerer.objective), max(len(table), 1)
    rows, step = rows or count, _CPU_JOB_ROWS if answerer.models[0].device.type == "cpu" else _ACCELERATOR_JOB_ROWS
    inputs = reader.own_columns(table)

    def starts(first: int) -> range:
        return range(first, min(first + rows, count), step)

    jobs = (inputs.part(at, min(at + step, first + rows)) for first in range(0, count, rows) for at in starts(first))
    with (
        Reporter(quiet).bar("Reading", len(table)) as advance,
        closing(_answer_jobs(answerer, inputs, jobs, count // min(step, rows), workers, advance)) as answers,
    ):
        for first in range(0, count, rows):
            batches, errors = zip(*islice(answers, len(starts(first))), strict=True)
            yield table.part(first, first + rows), Answers([*chain(*batches)], [*chain(*errors)])


def _answer_jobs(
    answerer: Answerer,
    table: Table,
    jobs: Iterator[Table],
    count: int,
    workers: int | None,
    advance: Callable[[int], None],
) -> Generator[Answers, None, None]:
    """Yield each job's `Answers`, from as many processes as pay."""
    if workers != 1 and count >= 2 * _JOBS_A_WORKER and _is_copied(answerer):
        from joblib import cpu_count

        if 1 < (processes := workers or cpu_count()) <= count // _JOBS_A_WORKER:
            for answers in _answer_in_workers(answerer, jobs, count, processes, trial=workers is None):
                advance(len(answers.errors))
                yield answers
            return

    # One stream runs through all the jobs, so the workers tokenize the next while the model reads this one.
    def samples() -> Iterator[list[TokenSet] | str]:
        for sample in answerer.reader.read(table, workers):
            advance(1)
            yield sample

    stream = samples()
    yield from (answerer(job, islice(stream, len(job))) for job in jobs)


def _is_copied(answerer: Answerer) -> bool:
    """Whether each worker gets a model of its own. A small one gains more from that than from a CPU's threads."""
    weights = sum(weight.numel() for model in answerer.models for weight in model.parameters())
    known = all(get_domain(domain).built_in for domain in answerer.reader.options)  # a script's own is in no worker
    return known and answerer.models[0].device.type == "cpu" and weights <= _MOST_COPIED_WEIGHTS


def _answer_in_workers(
    answerer: Answerer, jobs: Iterator[Table], count: int, processes: int, trial: bool
) -> Iterator[Answers]:
    def here(job: Table) -> Answers:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return answerer(job)
        finally:
            torch.set_num_threads(threads)

    if trial:
        yield here(next(jobs))  # which imports the domain's library
        for done, job in enumerate(jobs, 2):
            start = time.perf_counter()
            answers = here(job)
            left = (time.perf_counter() - start) * (count - done)
            yield answers
            if left > _WORTH_WORKERS_SECONDS:
                break
        else:
            return
    yield from in_workers(answerer, jobs, processes - 1, ahead=2, helper=here)


def vectors_of(answers: Answers) -> np.ndarray:
    found = np.concatenate([batch["vector"] for batch in answers.batches])
    vectors = np.full((len(answers.errors), found.shape[1]), np.nan, np.float32)
    vectors[[error is None for error in answers.errors]] = found
    return vectors


def choices_of(answers: Answers, name: str, classes: Sequence[str], vectors: np.ndarray) -> Answers:
    """Turn each row's vector into the nearest of `classes`, whose own are `vectors`."""

    def chosen(batch: Columns) -> Columns:
        chances, nearest = torch.from_numpy(SHARPNESS * batch["vector"] @ vectors.T).softmax(1).max(1)
        return {f"{name}_pred": np.array(classes, object)[nearest.numpy()], f"{name}_prob": chances.numpy()}

    return Answers(list(map(chosen, answers.batches)), answers.errors)


def frames_of(x: Any, parts: Iterable[tuple[Table, Answers]], targets: Sequence[Target]) -> Iterator[pd.DataFrame]:
    """Yield each part's own columns beside its answers, with the index that the rows have in the whole."""
    start = 0
    for table, answers in parts:
        results, stop = result_columns(targets, *answers), start + len(table)
        if isinstance(x, pd.DataFrame | pd.Series):
            yield with_own_columns(x.iloc[start:stop], table, results)
        else:
            yield with_own_columns(x, table, results).set_axis(pd.RangeIndex(start, stop))
        start = stop
