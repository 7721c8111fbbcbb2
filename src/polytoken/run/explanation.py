"""`run.explain`: which tokens an answer rests on, where attention goes, and what the structural biases learnt."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from polytoken.batch import pack
from polytoken.kernels.reference import POWERS
from polytoken.models.model import Model
from polytoken.models.planning import set_units
from polytoken.models.probing import Probe, probe
from polytoken.run.arguments import checked
from polytoken.run.questions import Question, ask
from polytoken.tokens import TokenSet
from polytoken.views import Picture, explained

if TYPE_CHECKING:
    from polytoken.run.run import Run

MAX_MATRIX_TOKENS = 2048
_MOST_PASSES, _FEWEST_PASSES, _TOKENS_READ = 256, 8, 2**17
_DISTANCES = np.linspace(0, 12, 97)  # in units: past the widest head's radius of 8


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Explanation:
    """Arrays over tokens run through the N tokens of `sets`, one set after another."""

    sets: Sequence[TokenSet]
    subject: str  # what `value` is, in words
    value: float
    attribution: np.ndarray  # [N] how far `value` falls when the token is hidden
    hidden_together: int  # above 1 where the input is long: a run of tokens shares its fall evenly
    rows: np.ndarray  # [T] the token of each row of attention; -1 for a class token, a latent or a written answer
    distances: np.ndarray | None  # [n] in the input's own units; None where no distance bias applies
    distance_bias: np.ndarray | None  # [layers, H, n]
    relation_bias: dict[str, dict[str, np.ndarray]]  # [layers, H] by domain and relation
    _probes: Sequence[Probe]
    _readers: Sequence[int]  # rows
    _own: np.ndarray  # [N] the tokens that are no marks
    _model: Model
    _ensemble: bool

    def __repr__(self) -> str:
        return f"Explanation({self.subject!r}, {len(self.attribution)} tokens)"

    def attention(self, layer: int) -> np.ndarray:
        """Return how much each row takes from each other in one layer, [H, T, T]."""
        if len(self.rows) > MAX_MATRIX_TOKENS:
            raise ValueError(f"{len(self.rows):,} tokens are over the limit of {MAX_MATRIX_TOKENS:,}; use attended()")
        return self._probes[checked("layer", layer, int, 0, len(self._probes) - 1)].weights().cpu().numpy()

    def attended(self, query: int | None = None) -> np.ndarray:
        """Return each token's attention [layers, H, N] from the token `query`, or from where the answer is read."""
        queries = self._readers
        if query is not None:
            queries = np.flatnonzero(self.rows == checked("query", query, int, 0, len(self.attribution) - 1)).tolist()
            if not queries:
                raise ValueError(f"token {query} is resampled into latents, so it attends to nothing itself")
        by_row = torch.stack([layer.received(queries) for layer in self._probes]).cpu().numpy()
        found = np.zeros((*by_row.shape[:2], len(self.attribution)), np.float32)
        found[..., self.rows[self.rows >= 0]] = by_row[..., self.rows >= 0]
        return found

    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        query: int | None = None,
        layer: int | None = None,
        head: int | None = None,
    ) -> Picture:
        """Return one picture of it all, saved to `path` if given. Attention is a mean over what is not named."""
        attended = self.attended(query)
        which = []
        for axis, (name, chosen) in enumerate({"layer": layer, "head": head}.items()):
            if chosen is not None:
                attended = attended.take([checked(name, chosen, int, 0, attended.shape[axis] - 1)], axis)
            which.append(f"all {name}s" if chosen is None else f"{name} {chosen}")
        readers = self.rows[list(self._readers)]
        focus = int(readers[0]) if len(readers) == 1 and readers[0] >= 0 else None
        focus = focus if query is None else query
        origin = "where the answer is read" if focus is None else f"token {focus}, outlined"
        share = attended.mean((0, 1))
        notes = [f"From {origin}; {', '.join(which)}."]
        notes += [f"{1 - share.sum():.0%} goes to tokens that the model adds."] * bool(share.sum() < 0.995)
        marks = share[~self._own].sum()
        notes += [f"{marks:.0%} goes to marks, which do not set the colour scale."] * bool(marks >= 0.005)
        notes += ["Attention and biases are those of the ensemble's first model."] * self._ensemble
        together = f" Runs of {self.hidden_together} are hidden together, and share their fall."
        falls = "How far that falls when a token is hidden: an orange token raises it, and a blue one lowers it."
        names = [self._model.config.layouts[tokens.domain].relations for tokens in self.sets]
        ends = np.cumsum(list(map(len, self.sets)))
        read = np.isin(ends - 1, self.rows).tolist()
        notes += ["A set that is resampled into latents is left out."] * (not all(read))
        overlays = [
            explained.Overlay(
                "Attribution", falls + together * (self.hidden_together > 1), self.attribution, np.ones_like(self._own)
            ),
            explained.Overlay("Attention", " ".join(notes), share, self._own, focus, read),
        ]
        biases = explained.biases(self.distances, self.distance_bias, self.relation_bias)
        picture = explained.draw(self.subject[0].upper() + self.subject[1:], self.sets, names, overlays, biases)
        if path is not None:
            picture.save(path)
        return picture

    def _repr_html_(self) -> str:
        return self.plot()._repr_html_()


@torch.no_grad()
def explain(run: "Run", x: Any, target: str | None, label: Any, token: int | None, passes: int | None) -> Explanation:
    passes = None if passes is None else checked("passes", passes, int, 1)
    question, model = ask(run, x, target, label, token), run.model
    config, count = model.config, sum(map(len, question.sets))
    value = float(question.measure(np.zeros(count, bool)))
    own = np.concatenate([_is_input(tokens) for tokens in question.sets])
    own[0] &= config.pooling != "first"  # the tokenizer's class token
    attribution, together = _attribute(question, value, own, passes)

    batch = pack(question.samples, shared_frame=config.shared_frame)
    out, probes = probe(model, batch)
    rows, starts = out.source.numpy(), (out.lengths.cumsum(0) - out.lengths).numpy()
    if model.class_token is not None:
        rows, starts = np.insert(rows, starts, -1), starts + np.arange(len(starts))
    readers = starts if config.pooling in ("first", "class") and run.answer is None else np.arange(len(rows))
    if question.readers is not None:
        readers = np.flatnonzero(np.isin(rows, question.readers))

    distances = distance_bias = None
    if probes[0].plan.has_coords:
        distances = _DISTANCES * set_units(batch.structure, config.layouts)[batch.structure.frames >= 0][0]
        closeness = (1 + (_DISTANCES / model.backbone.radii.cpu().numpy()[:, None]) ** 2) ** -0.5  # [H, n]
        coefficients = model.backbone.distance_bias.detach().cpu().numpy()
        distance_bias = np.einsum("lhp,hnp->lhn", coefficients, closeness[..., None] ** np.arange(1, POWERS + 1))
    tables = {
        name: table.detach().cpu().numpy().copy()
        for name, table in zip(config.layouts, model.relation_bias, strict=True)
    }
    related = [
        t.domain for t in question.sets if config.bias and t.edges is not None and t.domain not in config.latents
    ]
    return Explanation(
        sets=question.sets,
        subject=question.subject,
        value=value,
        attribution=attribution,
        hidden_together=together,
        rows=np.where(rows < count, rows, -1),
        distances=distances,
        distance_bias=distance_bias,
        relation_bias={
            domain: {name: tables[domain][..., kind] for kind, name in enumerate(config.layouts[domain].relations)}
            for domain in related
        },
        _probes=probes,
        _readers=readers.tolist(),
        _own=own,
        _model=model,
        _ensemble=len(run.models) > 1,
    )


def _attribute(question: Question, value: float, own: np.ndarray, passes: int | None) -> tuple[np.ndarray, int]:
    """Hide each of the input's `own` tokens in turn, or each run of them."""
    passes = passes or min(max(_TOKENS_READ // len(own), _FEWEST_PASSES), _MOST_PASSES)
    attribution, together = np.zeros(len(own)), max(-(-int(own.sum()) // passes), 1)
    owners = np.repeat(np.arange(len(question.sets)), list(map(len, question.sets)))
    for index in range(len(question.sets)):
        tokens = np.flatnonzero(own & (owners == index))
        for start in range(0, len(tokens), together):
            hidden = np.zeros(len(own), bool)
            hidden[tokens[start : start + together]] = True
            attribution[hidden] = (value - question.measure(hidden)) / hidden.sum()
    return attribution, together


def _is_input(tokens: TokenSet) -> np.ndarray:
    if tokens.domain != "text" or tokens.source is None:
        return np.ones(len(tokens), bool)
    return (tokens.source[:, 0] < tokens.source[:, 1]).numpy()
