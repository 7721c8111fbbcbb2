"""From what a user gives `generate` to the ids and token sets that a model goes on from."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from polytoken.datasets.examples import Reader
from polytoken.datasets.tables import Table
from polytoken.models.generation import Prompt, id_set
from polytoken.registry import Options
from polytoken.run.arguments import checked, texts


@runtime_checkable
class _Searchable(Protocol):
    def search(self, query: str, k: int) -> Sequence[Any]: ...


def text_prompts(
    prompts: Sequence[str], options: Options, context: int, memory: Any, recall: int, room: int
) -> tuple[list[Prompt], list[list[Any]]]:
    """Return a language model's prompts, and the hits of `memory` that each holds within `room` tokens."""
    found = [_marked(prompt, options) for prompt in prompts]
    for index, ids in enumerate(found):
        if len(ids) > context:
            which = f"prompt {index}" if len(prompts) > 1 else "the prompt"
            raise ValueError(f"{which} has {len(ids):,} tokens with its marks; this run reads at most {context:,}")
    if memory is None:
        return [Prompt(ids) for ids in found], []
    if not isinstance(memory, _Searchable):
        raise ValueError(f"memory must be a Memory, not {memory!r:.80}")
    if not all(map(str.strip, prompts)):
        raise ValueError("a memory is searched for the prompt, so that cannot be empty")
    count = checked("recall", recall, int, 1)
    filled = [_with_hits(prompt, memory.search(prompt, k=count), options, room) for prompt in prompts]
    return [Prompt(_marked(text, options)) for text, _ in filled], [hits for _, hits in filled]


def _marked(prompt: str, options: Options) -> list[int]:
    vocabulary = options["vocab"]
    ids = vocabulary.encode(prompt).tolist()
    return [vocabulary.start] * (not ids or expects_start(options)) + ids


def expects_start(options: Options) -> bool:
    """Our own models always trained after the start mark; a pretrained one may never have had it."""
    return options["vocab"].controls is None or options["marks"] != "none"


def _with_hits(prompt: str, hits: Sequence[Any], options: Options, room: int) -> tuple[str, list[Any]]:
    """Put before `prompt` those of a memory's `hits` that fit whole in `room` tokens, the best nearest to it."""
    used: list[Any] = []
    for hit in hits:
        facts = "".join(f"\n{name}: {value}" for name, value in hit.metadata.items())
        longer = f"{hit.text or hit.source}{facts}\n\n{prompt}"
        if len(_marked(longer, options)) <= room:
            prompt, used = longer, [*used, hit]
    if hits and not used:
        advice = "store shorter passages, or lower max_new_tokens"
        raise ValueError(f"nothing that the memory found fits beside the prompt in {room:,} tokens; {advice}")
    return prompt, used


def as_questions(reader: Reader, prompt: Any) -> tuple[list[Any], bool]:
    """Return the prompts of a run that answers its inputs, and whether a single one was given. Types alone decide."""
    if isinstance(prompt, pd.DataFrame):
        return prompt.to_dict("records"), False
    if isinstance(prompt, pd.Series | np.ndarray) and prompt.ndim == 1 and prompt.dtype.kind not in "biuf":
        return [[cell] for cell in prompt.tolist()], False
    return ([prompt], True) if _is_one_question(reader, prompt) else (list(prompt), False)


def _is_one_question(reader: Reader, prompt: Any) -> bool:
    if not isinstance(prompt, list | tuple):
        return True
    if not prompt or any(isinstance(part, list | tuple | Mapping) for part in prompt):
        return False
    first, *rest = prompt
    instructed = reader.inputs[0].domain != "text" and not isinstance(first, str) and bool(rest)
    return len(reader.inputs) > 1 or (instructed and all(isinstance(part, str) for part in rest))


def question_prompts(reader: Reader, prompts: Iterable[Any], instructable: bool) -> list[Prompt]:
    """Read each prompt as a value for each of the run's inputs, in order or by name, and then perhaps more text."""
    names, vocabulary = [spec.column for spec in reader.inputs], reader.options["text"]["vocab"]
    rows, extras = [], []
    for prompt in prompts:
        if isinstance(prompt, Mapping):
            prompt = [prompt[name] for name in names if name in prompt]
        parts = list(prompt) if isinstance(prompt, list | tuple) else [prompt]
        if len(parts) < len(names) or (len(parts) > len(names) and not instructable):
            raise ValueError(f"a prompt of this run has one part for each of its inputs: {', '.join(names)}")
        for spec, part in zip(reader.inputs, parts, strict=False):
            if spec.domain == "text" and isinstance(part, Iterable) and not isinstance(part, str):
                raise ValueError(f"{spec.column} is one text, not a {type(part).__name__}; give a list of prompts")
        rows.append(parts[: len(names)])
        extras.append(filter(None, texts("a part after the run's inputs", parts[len(names) :])))
    table, found = Table(name="prompt", columns={n: [row[i] for row in rows] for i, n in enumerate(names)}), []
    for row, (sample, words) in enumerate(zip(reader.for_values().read(table, 1), extras, strict=True)):
        if isinstance(sample, str):
            raise ValueError(f"prompt {row}: {sample}" if len(rows) > 1 else sample)
        found.append(Prompt([vocabulary.lead_in], [*sample, *(id_set(vocabulary.encode(text)) for text in words)]))
    return found
