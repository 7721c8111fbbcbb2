"""A recipe with the user's changes: everything that is decided before the data is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, get_type_hints

import numpy as np

from polytoken.datasets.examples import Example, Reader
from polytoken.layers.config import PRESETS, BackboneConfig, get_preset
from polytoken.recipes import Recipe
from polytoken.registry import Layout, OptionError, Options, get_domain
from polytoken.run.arguments import checked, plain
from polytoken.training.schedule import Schedule

_SPLIT_KINDS = ("random", "stratified", "scaffold")
_RECIPE_FIELDS = ("pooling", "label_smoothing", "window")
# Others lie from 0 to the largest 64-bit integer, and their own classes may ask for more.
_BOUNDS = {
    **dict.fromkeys(("depth", "width", "heads", "kv_heads", "hidden"), (1, 2**20)),
    "window": (1, 2**30),
    "rope_base": (1, 10**12),
    "label_smoothing": (0, 1),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    recipes: Mapping[str, Recipe]  # by domain; the first one decides what the domains share
    options: Mapping[str, Options]  # by domain
    backbone: BackboneConfig
    schedule: Schedule
    augmenting: bool
    split: str | None  # None for the recipe's way

    @property
    def lead(self) -> Recipe:
        return next(iter(self.recipes.values()))

    def fitted_options(self, domain: str, train_inputs: Sequence[Any]) -> dict[str, Any]:
        options = self.options[domain]
        return {**options, **self.recipes[domain].learn_options(train_inputs, options)}

    def layouts(self, reader: Reader) -> dict[str, Layout]:
        layouts = {}
        for domain, options in reader.options.items():
            layout = get_domain(domain).layout(options)
            if domain in reader.habits:
                shape = reader.habits[domain].feature_shape
                layout = replace(layout, feature_shape=None if shape is None else tuple(shape))
            window = self.recipes[domain].window
            layouts[domain] = layout if window is None else replace(layout, window=window)
        return layouts

    def augment(self, example: Example, rng: np.random.Generator) -> Example:
        if not self.augmenting:
            return example
        return Example([self.recipes[tokens.domain].augment(tokens, rng) for tokens in example.sets], example.values)


def resolve_settings(recipes: Mapping[str, Recipe], preset: str | None, changes: Mapping[str, Any]) -> Settings:
    """Hand each of `changes` to the tokenizer, backbone, schedule or recipe that has a field of its name."""
    left = {name: plain(value) for name, value in changes.items()}

    def take(kind: type, names: Sequence[str]) -> dict[str, Any]:
        kinds = get_type_hints(kind)
        return {
            name: checked(name, left.pop(name), kinds[name], *_BOUNDS.get(name, ())) for name in names if name in left
        }

    known = {domain: get_domain(domain).option_names for domain in recipes}
    for_tokenizers = {name: left.pop(name) for names in known.values() for name in names if name in left}
    options = {
        domain: get_domain(domain).resolve(
            {**recipe.options, **{k: v for k, v in for_tokenizers.items() if k in known[domain]}}
        )
        for domain, recipe in recipes.items()
    }
    backbone_names, schedule_names = ([field.name for field in fields(kind)] for kind in (BackboneConfig, Schedule))
    for_backbone, for_schedule = take(BackboneConfig, backbone_names), take(Schedule, schedule_names)
    for_recipe = take(Recipe, _RECIPE_FIELDS)
    augmenting = checked("augment", left.pop("augment", True), bool)
    if (split := left.pop("split", None)) not in (None, *_SPLIT_KINDS):
        raise ValueError(f"unknown split {split!r}; choose from {', '.join(_SPLIT_KINDS)}, or name a group column")
    if split == "scaffold" and next(iter(recipes)) != "molecule":
        raise ValueError("a scaffold split needs molecules as the first input")
    if left:
        names = {*backbone_names, *schedule_names, *_RECIPE_FIELDS, "augment", "split"}.union(*known.values())
        raise OptionError(f"unknown setting {next(iter(left))!r}; choose from {', '.join(sorted(names))}")

    recipes = {domain: replace(recipe, **for_recipe) for domain, recipe in recipes.items()}
    lead = next(iter(recipes.values()))
    shape = replace(PRESETS["tiny"], **lead.size) if preset is None else get_preset(preset)
    backbone = replace(shape, **{**lead.backbone, **for_backbone})
    # Recipes are tuned at the width of `tiny`; wider layers need smaller steps.
    rate = lead.schedule.learning_rate * min(1, PRESETS["tiny"].width / backbone.width)
    schedule = replace(lead.schedule, **{"learning_rate": rate, **for_schedule})
    return Settings(
        recipes=recipes, options=options, backbone=backbone, schedule=schedule, augmenting=augmenting, split=split
    )
