"""One data set and what to learn from it, as the user asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from polytoken.datasets.public import open_public, public_name
from polytoken.recipes import Recipe, get_recipe
from polytoken.recipes.text import NEXT_TOKEN_RECIPE, SEQ2SEQ_RECIPE
from polytoken.registry import get_domain
from polytoken.run.arguments import texts
from polytoken.run.sources import Source, open_source

OBJECTIVES = ("supervised", "masked", "next", "seq2seq", "contrastive")
_SPLIT_KINDS = ("random", "stratified", "scaffold")


@dataclass(frozen=True, kw_only=True)
class Request:
    """The fields are `fit`'s arguments."""

    data: Any
    inputs: Mapping[str, str] | None = None
    domain: str | None = None
    target: str | Sequence[str] | None = None
    task: str | None = None
    objective: str = "supervised"
    split: str | None = None
    split_column: str | None = None
    group_column: str | None = None

    def __post_init__(self) -> None:
        if self.inputs is not None and not (isinstance(self.inputs, Mapping) and self.inputs):
            example = "{'smiles': 'molecule'}"
            raise ValueError(f"inputs maps each column to its domain, as in {example}, not {self.inputs!r}")
        if self.objective not in OBJECTIVES:
            raise ValueError(f"unknown objective {self.objective!r}; choose from {', '.join(OBJECTIVES)}")
        if self.split not in (None, *_SPLIT_KINDS):
            kinds = ", ".join(_SPLIT_KINDS)
            raise ValueError(f"unknown split {self.split!r}; choose from {kinds}, or name a group column")
        if self.group_column is not None and self.split == "scaffold":
            raise ValueError("give either a scaffold split or a group column")

    @property
    def targets(self) -> list[str]:
        return [] if self.target is None else texts("target", self.target)

    def resolved(self) -> "Request":
        """Put a public data set in place of its name, with its usual inputs and targets unless others are named."""
        if (name := public_name(self.data)) is None:
            return self
        found = open_public(name)
        usual = found.targets if self.objective == "supervised" else []
        inputs = self.inputs or found.inputs
        return replace(self, data=found.data, inputs=inputs, domain=found.domain, target=self.targets or usual)

    def recipes(self) -> dict[str, Recipe]:
        """Return each input domain's recipe, in the order of a sample's token sets."""
        given = list(self.inputs.values()) if self.inputs else [self.domain] if self.domain else []
        domains = sorted((get_domain(domain).name for domain in given), key="number".__eq__)
        if not domains:
            raise ValueError(
                "say what the data holds: an input column and its domain for a table, or a folder's domain"
            )
        if self.split == "scaffold" and domains[0] != "molecule":
            raise ValueError("a scaffold split needs molecules as the first input")
        if self.objective == "next" and (domains != ["text"] or self.targets or self.task):
            raise ValueError(
                "objective 'next' takes one text input, which may be code or SMILES, and no target or task"
            )
        if self.objective in ("masked", "contrastive") and (self.targets or self.task):
            raise ValueError(f"objective {self.objective!r} learns from the inputs alone, and takes no target or task")
        if self.objective == "contrastive" and (len(domains) != 2 or "number" in domains):
            raise ValueError("objective 'contrastive' takes a table with two inputs, and neither may be a number")
        if self.objective == "seq2seq" and (len(self.targets) > 1 or self.task):
            raise ValueError("objective 'seq2seq' takes one target, the text to write, and no task")
        text = {"next": NEXT_TOKEN_RECIPE, "seq2seq": SEQ2SEQ_RECIPE}.get(self.objective)
        return {domain: get_recipe(domain) for domain in domains} | ({"text": text} if text else {})

    def open(self) -> Source:
        source = open_source(
            self.data,
            inputs=self.inputs,
            domain=self.domain,
            targets=self.targets,
            split_column=self.split_column,
            group_column=self.group_column,
            labelled=self.objective in ("supervised", "seq2seq"),
        )
        return replace(source, split=self.split, paired=self.objective == "contrastive")
