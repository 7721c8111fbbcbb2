"""A recipe with the user's changes: everything that is decided before the data is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from polytoken.datasets.examples import Example, Reader
from polytoken.layers.config import PRESETS, BackboneConfig, get_preset
from polytoken.recipes import Recipe
from polytoken.registry import Layout, OptionError, Options, get_domain
from polytoken.tokenizers.text import load_vocabulary
from polytoken.training.schedule import Schedule

_RECIPE_FIELDS = ("pooling", "label_smoothing", "window")


@dataclass(frozen=True, kw_only=True)
class Settings:
    recipes: Mapping[str, Recipe]  # by domain; the first one decides what the domains share
    options: Mapping[str, Options]  # by domain
    backbone: BackboneConfig
    schedule: Schedule
    augmenting: bool

    @property
    def lead(self) -> Recipe:
        return next(iter(self.recipes.values()))

    def fitted_options(self, domain: str, train_inputs: Sequence[Any]) -> dict[str, Any]:
        """Return the domain's options with the vocabulary itself in place of its name, learnt here if none is named."""
        options, learn = dict(self.options[domain]), self.recipes[domain].vocabulary
        if learn is not None:
            named = options["vocab"]
            options["vocab"] = learn(train_inputs, options) if named is None else load_vocabulary(named)
        return options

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
    left = dict(changes)

    def take(names: Sequence[str]) -> dict[str, Any]:
        return {name: left.pop(name) for name in names if name in left}

    known = {domain: get_domain(domain).option_names for domain in recipes}
    for_tokenizers = take([name for names in known.values() for name in names])
    options = {
        domain: get_domain(domain).resolve(
            {**recipe.options, **{k: v for k, v in for_tokenizers.items() if k in known[domain]}}
        )
        for domain, recipe in recipes.items()
    }
    backbone_names, schedule_names = ([field.name for field in fields(kind)] for kind in (BackboneConfig, Schedule))
    for_backbone, for_schedule, for_recipe = take(backbone_names), take(schedule_names), take(_RECIPE_FIELDS)
    augmenting = bool(left.pop("augment", True))
    if left:
        names = {*backbone_names, *schedule_names, *_RECIPE_FIELDS, "augment"}.union(*known.values())
        raise OptionError(f"unknown setting {next(iter(left))!r}; choose from {', '.join(sorted(names))}")

    recipes = {domain: replace(recipe, **for_recipe) for domain, recipe in recipes.items()}
    lead = next(iter(recipes.values()))
    shape = replace(PRESETS["tiny"], **lead.size) if preset is None else get_preset(preset)
    backbone = replace(shape, **{**lead.backbone, **for_backbone})
    # Recipes are tuned at the width of `tiny`; wider layers need smaller steps.
    rate = lead.schedule.learning_rate * min(1, PRESETS["tiny"].width / backbone.width)
    schedule = replace(lead.schedule, **{"learning_rate": rate, **for_schedule})
    return Settings(recipes=recipes, options=options, backbone=backbone, schedule=schedule, augmenting=augmenting)
